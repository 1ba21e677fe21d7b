-- Unique keys: one unfinished job per key. With debounce, the latest payload is the one to run.
-- include: jobs

local LONGEST_DEBOUNCE = 5 -- times the debounce period

local unique = {}

local function debounce(incumbent, job, body, due)
  if incumbent.has_run or redis.call('HEXISTS', K.running, incumbent.id) == 1 then
    -- Too late to change the incumbent's payload: the new job follows it, and never overlaps it.
    redis.call('HSET', K.jobs, job.id, body)
    redis.call('HSET', K.unique, job.unique, job.id)
    incumbent.successor, job.predecessor, job.due = job.id, incumbent.id, due
    jobs.save(incumbent)
    jobs.park(job, 'unique:' .. incumbent.id, 0)
    return nil
  end
  redis.call('HSET', K.jobs, incumbent.id, body)
  due = math.min(due, incumbent.debounce_until or 0)
  if incumbent.predecessor then
    incumbent.due = math.max(incumbent.due, due)
  elseif not incumbent.parked then
    local postponed = redis.call('ZADD', K.delayed, 'XX', 'GT', 'CH', due, incumbent.id) == 1
    if postponed and incumbent.retry_for then incumbent.expires = due + incumbent.retry_for end
  end
  jobs.save(incumbent)
  return incumbent.id
end

-- Stores a new unique job, or returns the id of the job that stands for it.
function unique.dispatch(job, body, period, due)
  if period then
    due = math.max(due, after(period))
    job.debounce_until = due + period * (LONGEST_DEBOUNCE - 1)
  end
  local incumbent = redis.call('HGET', K.unique, job.unique)
  if incumbent and period then return debounce(jobs.load(incumbent), job, body, due) end
  if incumbent then return incumbent end
  redis.call('HSET', K.jobs, job.id, body)
  redis.call('HSET', K.unique, job.unique, job.id)
  jobs.run_at(job, due)
end

function unique.retake(job)
  return not job.unique or redis.call('HSETNX', K.unique, job.unique, job.id) == 1
end

function unique.free(job)
  local successor = job.successor and read(K.states, job.successor)
  job.successor = nil
  if successor and successor.predecessor then
    jobs.unpark(successor)
    successor.predecessor = nil
    jobs.run_at(successor, successor.due)
  elseif job.predecessor then
    redis.call('HSET', K.unique, job.unique, job.predecessor)
  elseif job.unique and redis.call('HGET', K.unique, job.unique) == job.id then
    redis.call('HDEL', K.unique, job.unique)
  end
end
