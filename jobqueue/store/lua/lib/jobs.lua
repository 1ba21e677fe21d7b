-- A job's state record, and the moves between ready, delayed and waiting.
--
-- The record holds whatever changes while the body does not; docs/architecture.md lists its
-- fields. A job that is ready or running and has no history needs none.
-- include: lanes

-- A job that was present at this many crashes runs in a process of its own.
local CRASHES_TO_ISOLATE = 2
-- Workers poll more often than this, so they learn of later due times unasked.
local SIGNAL_HORIZON = 10000

local jobs = {}

function jobs.load(id, queue)
  local job = read(K.states, id) or {queue = queue}
  job.id = id
  return job
end

function jobs.save(job)
  write(K.states, job.id, job)
end

-- `retry_for` counts from the moment when the job is first due.
local function start_deadline(job, due)
  if job.retry_for and not job.expires then job.expires = due + job.retry_for end
end

-- While a job with a deadline waits, the delayed set serves as its alarm.
function jobs.park(job, lane, place)
  job.parked = lanes.join(lane, place, job.id)
  if job.expires then redis.call('ZADD', K.delayed, job.expires, job.id) end
  count(job.queue, 'waiting', 1)
  jobs.save(job)
end

function jobs.unpark(job)
  redis.call('ZREM', K.waiting, job.parked)
  if job.expires then redis.call('ZREM', K.delayed, job.id) end
  job.parked = nil
  count(job.queue, 'waiting', -1)
end

-- Takes a lane's member out of the lane. Returns its job, unless that was evicted from Redis.
function jobs.let_out(member)
  local job = jobs.load(string.sub(member, -ID_LENGTH))
  if job.parked == member then
    jobs.unpark(job)
    return job
  end
  redis.call('ZREM', K.waiting, member)
end

function jobs.is_suspect(job)
  return (job.crashes or 0) >= CRASHES_TO_ISOLATE
end

function jobs.make_ready(job, command)
  start_deadline(job, now)
  if jobs.is_suspect(job) then return jobs.park(job, 'alone:' .. job.queue, now) end
  jobs.save(job)
  queues.add(job.queue, command, {queues.entry(job.id, redis.call('HSTRLEN', K.jobs, job.id))})
end

function jobs.set_alarm(job, due)
  redis.call('ZADD', K.delayed, due, job.id)
  if due < now + SIGNAL_HORIZON then queues.signal(job.queue) end
end

function jobs.run_at(job, due)
  if due <= now then return jobs.make_ready(job, 'RPUSH') end
  start_deadline(job, due)
  count(job.queue, 'delayed', 1)
  jobs.set_alarm(job, due)
  jobs.save(job)
end
