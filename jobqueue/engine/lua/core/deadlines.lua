-- Jobs' timers. A delayed job has one for when it is due, a waiting job for when it gives up
-- waiting, and a failed job for its redrive.
--
-- Each queue keeps its own, in the sorted set `delayed:QUEUE`, so that a flood of due jobs in one
-- queue holds up no other.

local call = require('base.call')
local jobs = require('core.jobs')
local keys = require('base.keys')
local visits = require('base.visits')
local wakeups = require('base.wakeups')

-- Workers poll more often than this, so they learn of later timers without a wake-up.
local WAKEUP_HORIZON = 10000
local MOST_PER_VISIT = 200

local deadlines = {}

-- Two deadlines count from the moment when the job is first due: `retry_until`, from the option
-- `retry_for`, and `start_by`, from the option `expires`.
function deadlines.start(job, due)
  if job.retry_for and not job.retry_until then
    job.retry_until = math.max(due, call.now) + job.retry_for
  end
  if job.start_within and not job.start_by then job.start_by = due + job.start_within end
end

-- The earlier of the two.
function deadlines.of(job)
  return math.min(job.retry_until or math.huge, job.start_by or math.huge)
end

-- The caller saves the job.
function deadlines.set_timer(job, due)
  local name, earliest_set = 'delayed:' .. job.queue, call.memory.earliest_timers
  job.timer = due
  redis.call('ZADD', keys[name], due, job.id)
  if due < (earliest_set[name] or math.huge) then
    earliest_set[name], call.timers_changed = due, true
    redis.call('ZADD', keys.timers, 'LT', due, name)
  end
  -- A worker that sets a timer learns of it from its reply.
  local is_soon = due < call.now + WAKEUP_HORIZON
  if is_soon and not call.is_exchange then wakeups.set(job.queue, true) end
end

function deadlines.clear_timer(job)
  if not job.timer then return end
  job.timer = nil
  redis.call('ZREM', keys['delayed:' .. job.queue], job.id)
  visits.touch('delayed:' .. job.queue)
end

local function time_is_up(job)
  job.timer = nil
  if job.state == 'failed' then return require('core.reviving').redrive(job) end
  local has_expired = job.state == 'waiting' and deadlines.of(job) <= call.now
  require('core.waits').leave(job)
  if has_expired then return require('core.failures').expire(job) end
  require('core.moves').make_ready(job)
end

function deadlines.visit(name)
  local key = keys[name]
  local most = math.max(0, math.min(MOST_PER_VISIT, call.budget.items))
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', key, '-inf', call.now, 'LIMIT', 0, most)) do
    if not call.has_budget() then break end
    call.budget.items = call.budget.items - 1
    -- What became of an earlier job may have moved this one, and changed its timer.
    local job = jobs.load(id)
    local is_due = job and job.timer and job.timer <= call.now
    if is_due or not (job and job.timer) then redis.call('ZREM', key, id) end
    if is_due then time_is_up(job) end
  end
  call.memory.earliest_timers[name] = nil
  local due = tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
  -- With due jobs left over, the queue goes behind the others whose timers have gone off.
  return due and math.max(due, call.now)
end

return deadlines
