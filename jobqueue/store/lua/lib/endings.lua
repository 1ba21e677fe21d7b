-- How a job ends: the one final transition, the failure record, and the way back from it.
-- include: guards flows unique

local ERRORS_KEPT, REDRIVE_RECHECK = 20, 60000

local failures = {}

-- The name in the body's first line is all that a script ever reads of it.
function jobs.name(job)
  if not job.name then
    local body = redis.call('HGET', K.jobs, job.id) or ''
    budget.bytes = budget.bytes - #body
    job.name = string.match(string.sub(body, 1, 1024), '^%[%d+,"([^"\n]+)"') or '?'
  end
  return job.name
end

function jobs.log(event, job, entry)
  entry.id, entry.job, entry.queue = job.id, jobs.name(job), job.queue
  activity.log(event, entry)
end

-- `outcome` is 'succeeded', 'cancelled' or 'failed'. Only a failed job leaves anything behind.
function jobs.finish(job, outcome)
  guards.free(job, outcome == 'succeeded' and 'success' or nil)
  unique.free(job)
  if outcome == 'failed' then return flows.report(job, not job.redrive_at and outcome or nil) end
  flows.report(job, outcome)
  local id = job.id
  redis.call('HDEL', K.jobs, id)
  redis.call('HDEL', K.states, id)
  local notes = {id .. ':errors', id .. ':traceback', id .. ':progress', id .. ':steps'}
  for step = 1, job.steps or 0 do notes[#notes + 1] = id .. ':step:' .. step end
  redis.call('HDEL', K.notes, unpack(notes))
end

-- Ends a ready entry that is not to run. Cancelling leaves it there, as a list is slow to search.
function jobs.drop(job)
  if job.cancelled then
    redis.call('HDEL', K.states, job.id)
    count(job.queue, 'cancelled', -1)
  else
    jobs.finish(job, 'cancelled')
  end
end

function failures.remember(job, error, try)
  local errors = read(K.notes, job.id .. ':errors') or {}
  errors[#errors + 1] = {attempt = try, at = now, type = error.type, message = error.message}
  if #errors > ERRORS_KEPT then table.remove(errors, 1) end
  redis.call('HSET', K.notes,
    job.id .. ':errors', cjson.encode(errors), job.id .. ':traceback', error.traceback or '')
end

-- The index lists each failure twice, in order of time: among all, and under its cause.
local function index(record, id, change)
  local at = '\n' .. string.format('%013.0f', record.failed_at) .. id
  local all, by_cause = 'all' .. at, string.sub(record.cause, 1, 12) .. at
  if change > 0 then
    redis.call('ZADD', K.failed_index, 0, all, 0, by_cause)
  else
    redis.call('ZREM', K.failed_index, all, by_cause)
  end
  if tonumber(redis.call('ZINCRBY', K.causes, change, record.cause)) <= 0 then
    redis.call('ZREM', K.causes, record.cause)
  end
  count(record.queue, 'failed', change)
end

-- A notice is a job of its own that runs the failure hooks, so it has a job's guarantees. It
-- carries a copy of the body, since the failed job may be retried or flushed before it runs.
local function new_notice(job, record)
  local serial = redis.call('HINCRBY', K.meta, 'serial', 1)
  local id = string.sub(redis.sha1hex(job.id .. serial), 1, ID_LENGTH)
  local body = redis.call('HGET', K.jobs, job.id) or ''
  budget.bytes = budget.bytes - #body
  redis.call('HSET', K.jobs, id, body)
  return {id = id, queue = job.queue, notice = {
    id = job.id, reason = record.reason, attempts = record.attempts, error = record.error}}
end

-- Stores a failure. Returns its notice for the caller to queue, unless a redrive is to come.
function failures.record(job, reason, error, redrive)
  local name = jobs.name(job)
  local cause = cjson.encode({job.queue, name, error.type, error.pattern or error.message})
  local record = {
    job = name, queue = job.queue, connection = request.connection, reason = reason,
    attempts = job.tries or 0, failed_at = now,
    error = {type = error.type, message = error.message},
    cause = string.sub(redis.sha1hex(cause), 1, 12) .. cause,
  }
  write(K.failed, job.id, record)
  index(record, job.id, 1)
  job.failed = true
  if redrive then
    job.redrive_at, job.redrives = after(redrive), (job.redrives or 0) + 1
    jobs.set_alarm(job, job.redrive_at)
  end
  jobs.finish(job, 'failed')
  jobs.save(job)
  activity.count(job.queue, 'failed', 1)
  jobs.log('failed', job, {attempt = record.attempts, error = error.type, wait = redrive})
  return not redrive and new_notice(job, record) or nil
end

-- Fails a job for a reason that no worker running it reported.
function failures.declare(job, reason, type, message, redrive)
  local error = {type = type, message = message}
  failures.remember(job, error, job.tries or 0)
  local notice = failures.record(job, reason, error, redrive)
  if notice then jobs.make_ready(notice, 'LPUSH') end
end

function failures.remove(job)
  local record = read(K.failed, job.id)
  if record then index(record, job.id, -1) end
  redis.call('HDEL', K.failed, job.id)
  redis.call('ZREM', K.delayed, job.id)
end

-- Gives a failed job a new round, unless a newer job holds its unique key.
function failures.revive(job, due, redrives)
  if not unique.retake(job) then return false end
  failures.remove(job)
  flows.report(job, nil)
  jobs.run_at({
    id = job.id, queue = job.queue, name = job.name, unique = job.unique, flow = job.flow,
    position = job.position, retry_for = job.retry_for, steps = job.steps,
    redrives = redrives, has_run = true, retried = redrives and true, revived = true,
  }, due)
  return true
end

function failures.redrive(job)
  if failures.revive(job, now, job.redrives) then return jobs.log('redriven', job, {}) end
  job.redrive_at = now + REDRIVE_RECHECK
  jobs.set_alarm(job, job.redrive_at)
  jobs.save(job)
end
