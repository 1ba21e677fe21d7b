-- Unique keys: one unfinished job per key. With debounce, the latest payload is the one to run.
-- include: jobs

local LONGEST_DEBOUNCE = 5 -- times the debounce period

local unique = {}

local function debounce(holder, job, body, due)
  if holder.started or redis.call('HEXISTS', K.running, holder.id) == 1 then
    -- Too late to change the holder's payload: the new job follows it, and never overlaps it.
    redis.call('HSET', K.jobs, job.id, body)
    redis.call('HSET', K.unique, job.unique, job.id)
    holder.successor, job.predecessor, job.due = job.id, holder.id, due
    jobs.save(holder)
    jobs.park(job, 'unique:' .. holder.id, 0)
    return nil
  end
  redis.call('HSET', K.jobs, holder.id, body)
  due = math.min(due, holder.debounce_until or 0)
  if holder.predecessor then
    holder.due = math.max(holder.due, due)
  elseif not holder.parked then
    local postponed = redis.call('ZADD', K.delayed, 'XX', 'GT', 'CH', due, holder.id) == 1
    if postponed and holder.retry_for then holder.expires = due + holder.retry_for end
  end
  jobs.save(holder)
  return holder.id
end

-- Stores a new unique job, or returns the id of the job that stands for it.
function unique.dispatch(job, body, period, due)
  if period then
    due = math.max(due, jobs.after(period))
    job.debounce_until = due + period * (LONGEST_DEBOUNCE - 1)
  end
  local holder = redis.call('HGET', K.unique, job.unique)
  if holder and period then return debounce(jobs.load(holder), job, body, due) end
  if holder then return holder end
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
