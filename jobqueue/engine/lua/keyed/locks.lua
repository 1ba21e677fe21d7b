-- Locks: the jobs that have the same one run one at a time, in the order of their dispatch.
--
-- A job's `lock` is `order:KEY` for an ordering key, or `unique:DIGEST` for a unique one. The hash
-- `locks` maps each to the job that holds it. That job goes its way like any other, through delays,
-- guards, retries and crashes. The rest wait at the gate of the same name.
--
-- The lock passes on when its holder has ended and no run of that job is still going.

local jobs = require('core.jobs')
local keys = require('base.keys')
local moves = require('core.moves')
local records = require('base.records')
local waits = require('core.waits')

local locks = {}

local function give(job, due)
  redis.call('HSET', keys.locks, job.lock, job.id)
  job.due = nil
  moves.run_at(job, due)
end

-- A job keeps the `place` of its first dispatch in later rounds.
function locks.acquire(job, due)
  job.place = job.place or records.next_serial()
  local holder = redis.call('HGET', keys.locks, job.lock)
  if not holder or holder == job.id then return give(job, due) end
  job.due = due
  waits.park(job, job.lock, job.place)
  local is_evicted = redis.call('HEXISTS', keys.records, holder) == 0
  if is_evicted then locks.release(job.lock, holder) end
end

-- A failed job keeps its ordering key, so that no later job overtakes it, unless `skip_failed`.
function locks.is_kept_on_failure(job)
  return job.lock ~= nil and string.find(job.lock, '^order:') ~= nil and not job.skip_failed
end

-- Passes the lock on, if the job `id` holds it and no run of that job is still going.
function locks.release(lock, id)
  if redis.call('HGET', keys.locks, lock) ~= id then return end
  if redis.call('HEXISTS', keys.overruns, id) == 1 then return end
  local following = waits.wake(lock)
  require('watching.holdups').note_key(lock, true)
  if not following then return redis.call('HDEL', keys.locks, lock) end
  give(following, following.due)
end

-- A run that outlasted its timeout has stopped. Its job may have ended long ago.
function locks.release_after_run(lock, id)
  local job = jobs.load(id)
  local needs_it = job and job.lock == lock
    and (job.state ~= 'failed' or locks.is_kept_on_failure(job))
  if not needs_it then locks.release(lock, id) end
end

return locks
