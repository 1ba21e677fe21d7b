-- Jobs' alarms. A delayed job has one for when it is due, a parked job for its deadline, and a
-- failed job for its redrive.
--
-- Each queue keeps its own, in the sorted set `delayed:QUEUE`, so that a flood of due jobs in one
-- queue holds up no other.

local call = require('base.call')
local counters = require('base.counters')
local jobs = require('core.jobs')
local keys = require('base.keys')
local signals = require('base.signals')
local visits = require('base.visits')

-- Workers poll more often than this, so they learn of later alarms without a signal.
local SIGNAL_HORIZON = 10000
local MOST_PER_VISIT = 200

local delayed = {}

-- The caller saves the job.
function delayed.set_alarm(job, due)
  local name, earliest_set = 'delayed:' .. job.queue, call.memory.earliest_alarms
  job.alarm = due
  redis.call('ZADD', keys[name], due, job.id)
  if due < (earliest_set[name] or math.huge) then
    earliest_set[name], call.timers_changed = due, true
    redis.call('ZADD', keys.alarms, 'LT', due, name)
  end
  -- A worker that sets an alarm learns of it from its reply.
  local is_soon = due < call.now + SIGNAL_HORIZON
  if is_soon and not call.is_exchange then signals.set(job.queue, true) end
end

-- Returns whether the job had an alarm. One that 0.1.0 set may still be in the set `delayed`.
function delayed.clear_alarm(job)
  if not job.alarm then return redis.call('ZREM', keys.delayed, job.id) == 1 end
  job.alarm = nil
  redis.call('ZREM', keys['delayed:' .. job.queue], job.id)
  visits.touch('delayed:' .. job.queue)
  return true
end

local function sound(job)
  if job.cancelled then
    -- 0.1.0 cannot see these alarms, so it cancels a delayed job as if it were a ready one.
    counters.add(job.queue, 'delayed', -1)
    return require('core.ending').drop(job)
  end
  if not job.alarm then return end
  job.alarm = nil
  if job.failed then return require('core.reviving').redrive(job) end
  if job.parked then return require('core.failures').expire(job) end
  counters.add(job.queue, 'delayed', -1)
  require('core.moves').make_ready(job)
end

function delayed.visit(name)
  local key = keys[name]
  local most = math.max(0, math.min(MOST_PER_VISIT, call.budget.items))
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', key, '-inf', call.now, 'LIMIT', 0, most)) do
    if not call.has_budget() then break end
    call.budget.items = call.budget.items - 1
    redis.call('ZREM', key, id)
    sound(jobs.load(id))
  end
  call.memory.earliest_alarms[name] = nil
  local due = tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
  -- With due jobs left over, the queue goes behind the others whose alarms have gone off.
  return due and math.max(due, call.now)
end

return delayed
