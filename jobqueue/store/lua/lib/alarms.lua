-- What happens when a time comes: a job is due, expires or is redriven, or a lane is visited.
-- include: endings

local alarms = {}

local function sound_alarm(job)
  redis.call('ZREM', K.delayed, job.id)
  if not job.queue then return end
  if job.failed then return failures.redrive(job) end
  if job.parked then
    jobs.unpark(job)
    if flows.stopped(job) then return jobs.finish(job, 'cancelled') end
    local message = 'It was still waiting after retry_for.'
    return failures.declare(job, 'expired', 'Expired', message, job.next_redrive)
  end
  count(job.queue, 'delayed', -1)
  jobs.make_ready(job, 'RPUSH')
end

function alarms.sound()
  for _, lane in ipairs(redis.call('ZRANGEBYSCORE', K.timers, 0, now, 'LIMIT', 0, 100)) do
    lanes.touch(lane)
  end
  -- Half the budget, so that a flood of due jobs does not stall the lanes.
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', K.delayed, 0, now, 'LIMIT', 0, 250)) do
    if not has_budget() then break end
    budget.items = budget.items - 1
    sound_alarm(jobs.load(id))
  end
end
