-- Taking over the jobs that 0.1.0 keeps elsewhere: delayed ones, parked ones and suspects.
--
-- Each step moves a bounded number of jobs whole, and is taken again for as long as any are left.
-- So it survives a kill, and it also serves while 0.1.0 processes are still adding more.

local call = require('base.call')
local jobs = require('core.jobs')
local keys = require('base.keys')
local lanes = require('core.lanes')
local signals = require('base.signals')

local MOST_PER_STEP = 250

local upgrade = {}

-- 0.1.0 keeps the alarms of all queues in the one set `delayed`.
function upgrade.take_over_alarms()
  local alarms = redis.call('ZPOPMIN', keys.delayed, MOST_PER_STEP)
  for i = 1, #alarms, 2 do
    local job = jobs.load(alarms[i])
    if job.queue then
      require('core.delayed').set_alarm(job, tonumber(alarms[i + 1]))
      jobs.save(job)
    end
  end
end

-- It parks jobs in lanes named `alone:QUEUE`, or after a guard and then a queue. Those of a queue
-- that the caller does not serve stay, and a timer has the queue's own workers look at the guard.
-- Goes through the lanes that begin with `prefix`, from the bound `from`. If the budget runs out
-- first, returns the bound at which to go on.
local function take_over_lanes(prefix, from)
  local to = '(' .. prefix .. '\255'
  while call.has_budget() do
    local member = redis.call('ZRANGEBYLEX', keys.waiting, from, to, 'LIMIT', 0, 1)[1]
    if not member then return nil end
    local lane, owner = string.match(member, '^(.*)\n'), string.match(member, '^[^\n]+')
    local queue = string.match(lane, '^alone:(.*)') or string.match(lane, '\n([^ ]+)')
    if call.serves(queue) then
      local job = lanes.let_out(member)
      if job then require('guards.parked').park_unknown(job, owner) end
    else
      if owner ~= lane then redis.call('ZADD', keys.timers, 'NX', call.now, owner) end
      signals.set(queue, true)
      from = '(' .. lane .. '\v'
    end
    call.budget.items = call.budget.items - 1
  end
  return from
end

-- Returns whether there may be more. The next call goes on where this one stops, since the lanes
-- that stay would else spend each call's budget.
function upgrade.take_over_parked()
  local cursor = redis.call('HGET', keys.meta, 'take_over_cursor')
  for _, kind in ipairs({'alone:', 'breaker:', 'budget:', 'concurrency:', 'rate:'}) do
    local is_cursor_here = cursor and string.sub(cursor, 2, #kind + 1) == kind
    if is_cursor_here or not cursor then
      cursor = take_over_lanes(kind, cursor or '[' .. kind)
      if cursor then
        redis.call('HSET', keys.meta, 'take_over_cursor', cursor)
        return true
      end
    end
  end
  redis.call('HDEL', keys.meta, 'take_over_cursor')
  return false
end

-- It keeps the timers of guards and workflows in the set `timers`. This is one that is overdue.
function upgrade.take_over_timer(name)
  redis.call('ZREM', keys.timers, name)
  if string.find(name, '^flow:') then return require('base.visits').touch(name) end
  if not require('guards.guards').get(name) then return end
  local prefix = name .. '\n'
  if take_over_lanes(prefix, '[' .. prefix) then redis.call('ZADD', keys.timers, 0, name) end
end

return upgrade
