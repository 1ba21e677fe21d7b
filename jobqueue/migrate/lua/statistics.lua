-- Statistics, which were kept in four ways, and the queues' counters.

local call = require('base.call')
local keys = require('base.keys')
local records = require('base.records')

local HOUR, HOURS_KEPT = 3600000, 25
local STEP, STEPS_KEPT = 10000, 361
local SUM_COST = 10 -- Adding up a queue's records takes about as long as moving this many jobs.

-- For each of the counters `runs:N`, the last bucket of history/statistics.py that it covers. The
-- last counter covers all the rest.
local LAST_BUCKETS = {[0] = 36, 48, 60, 68, 72, 80, 86, 93, 101, 114, math.huge}

local statistics = {}

function statistics.class_total(field, record)
  local has_queue = redis.call('SISMEMBER', keys.queue_names, string.match(field, '^[^ ]+')) == 1
  if has_queue then redis.call('HSET', keys['stats:total'], field, record) end
end

function statistics.chart_step(field, count)
  local time, outcome = string.match(field, '^(%d+) (.*)')
  local key = keys['stats:step:' .. call.digits(time / STEP)]
  local record = records.read(key, 'all') or {}
  record[outcome] = tonumber(count)
  records.write(key, 'all', record)
  redis.call('PEXPIREAT', key, call.digits(time + STEPS_KEPT * STEP))
end

-- 0.2.0 counted each run under its class too, and 0.1.0 did not. So whatever the queue's classes
-- lack of `count`, under the names that `matches` picks, is added to its others as `name`.
local function add_missing(queue, count, name, matches)
  local totals, others = keys['stats:total'], queue .. ' (others)'
  for _, field in ipairs(redis.call('HKEYS', totals)) do
    local record = string.match(field, '^[^ ]+') == queue and records.read(totals, field)
    for counted_name, counted in pairs(record or {}) do
      if matches(counted_name) then count = count - counted end
    end
  end
  call.budget.items = call.budget.items - SUM_COST
  if count < 0.001 then return end
  local record = records.read(totals, others) or {}
  record[name] = (record[name] or 0) + count
  records.write(totals, others, record)
end

local function add_runs(queue, number, count)
  local after, last = LAST_BUCKETS[number - 1] or -1, LAST_BUCKETS[number]
  add_missing(queue, count, 'run:' .. (last < math.huge and last or after + 1), function(name)
    local bucket = tonumber(string.match(name, '^run:(%d+)') or '')
    return bucket and after < bucket and bucket <= last
  end)
end

-- The counters of jobs by state are dropped, since jobs are counted afresh as they are converted.
function statistics.counter(field, count)
  local queue, name = string.match(field, '^([^ ]+) (.*)')
  if string.find(name, '^total:') then
    redis.call('HINCRBY', keys.counts, field, count)
  elseif string.find(name, '^runs:') then
    add_runs(queue, tonumber(string.sub(name, #'runs:' + 1)), tonumber(count))
  elseif name == 'microseconds' then
    add_missing(queue, count / 1e6, 'run', function(counted_name) return counted_name == 'run' end)
  end
end

function statistics.rename_hours()
  local present = math.floor(call.now / HOUR)
  for hour = present - HOURS_KEPT, present do
    local old, new = keys['stats:' .. hour], keys['stats:hour:' .. hour]
    if redis.call('EXISTS', old) == 1 then redis.call('RENAME', old, new) end
  end
end

return statistics
