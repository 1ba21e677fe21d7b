-- Failed jobs: the record of a failure, its index, and the job that runs the failure hooks.

local activity = require('core.activity')
local bodies = require('core.bodies')
local call = require('base.call')
local cancelling = require('core.cancelling')
local counters = require('base.counters')
local deadlines = require('core.deadlines')
local ending = require('core.ending')
local jobs = require('core.jobs')
local keys = require('base.keys')
local locks = require('keyed.locks')
local moves = require('core.moves')
local notes = require('core.notes')
local records = require('base.records')

local CAUSE_ID_LENGTH = 12

local failures = {}

-- The index lists each failure twice, in order of time: among all, and under its cause.
-- `change` is 1 to add the failure and -1 to remove it.
local function index(record, job, change)
  local position = string.format('\n%013d%s', record.failed_at, job.id)
  local among_all = 'all' .. position
  local under_cause = string.sub(record.cause, 1, CAUSE_ID_LENGTH) .. position
  if change > 0 then
    redis.call('ZADD', keys.failed_index, 0, among_all, 0, under_cause)
  else
    redis.call('ZREM', keys.failed_index, among_all, under_cause)
  end
  if tonumber(redis.call('ZINCRBY', keys.causes, change, record.cause)) <= 0 then
    redis.call('ZREM', keys.causes, record.cause)
  end
  counters.add(job.queue, 'failed', change)
  if locks.is_kept_on_failure(job) then counters.add(job.queue, 'blocked', change) end
end

-- The hooks run in a job of their own, and so have a job's guarantees. It carries a copy of the
-- body, since the failed job may be retried or deleted before it runs. The caller queues it.
function failures.new_hook_job(job, record)
  local id = jobs.new_id(job.id)
  bodies.copy(job.id, id)
  notes.count_hook_job(job.id, 1)
  local about = {
    id = job.id, reason = record.reason, attempts = record.attempts, error = record.error}
  return {id = id, queue = job.queue, priority = job.priority, notice = about}
end

local function cause_with(pattern, job, error)
  local cause = cjson.encode({job.queue, activity.name_of(job), error.type, pattern})
  return string.sub(redis.sha1hex(cause), 1, CAUSE_ID_LENGTH) .. cause
end

-- Each encryption key seals a pattern differently. So that a change of keys splits no group, the
-- failure joins a cause that exists under another key.
local function cause_of(job, error)
  for _, pattern in ipairs(error.other_patterns or {}) do
    local cause = cause_with(pattern, job, error)
    if redis.call('ZSCORE', keys.causes, cause) then return cause end
  end
  return cause_with(error.pattern or error.message, job, error)
end

-- Stores a failure. `redrive` is the wait before the job's next round, if it has one. If not, the
-- failure is final, and the hook job is returned.
function failures.record(job, reason, error, redrive)
  local record = {
    job = activity.name_of(job),
    queue = job.queue,
    connection = call.request.connection,
    reason = reason,
    attempts = job.tries or 0,
    failed_at = call.now,
    error = {type = error.type, message = error.message},
    cause = cause_of(job, error),
  }
  records.write(keys.failed, job.id, record)
  index(record, job, 1)
  jobs.enter(job, 'failed')
  if cancelling.is_called_off(job) then redrive = nil end
  if redrive then
    job.redrives = (job.redrives or 0) + 1
    deadlines.set_timer(job, call.after(redrive))
  end
  ending.finish({job}, 'failed')
  job.cancelling, job.due = nil, nil
  counters.add_outcome(job.queue, 'failed', 1)
  activity.log_job('failed', job, {attempt = record.attempts, error = error.type, wait = redrive})
  local hook_job = not redrive and failures.new_hook_job(job, record) or nil
  jobs.save(job)
  return hook_job
end

-- Fails a job for a reason that no worker running it has reported.
function failures.declare(job, reason, type, message, redrive)
  local error = {type = type, message = message}
  notes.add_error(job, error, job.tries or 0)
  local hook_job = failures.record(job, reason, error, redrive)
  require('history.statistics').add(job.queue, activity.name_of(job), {failed = 1})
  if hook_job then moves.make_ready(hook_job, 'front') end
end

-- For a job that has left its queue or its wait, and has reached a deadline or is called off.
function failures.expire(job)
  if cancelling.end_if_called_off(job) then return end
  if job.schedule and jobs.is_too_late(job) then
    require('schedules.outcomes').note_skip(job.schedule, 'expired')
    return ending.finish({job}, 'cancelled')
  end
  if jobs.is_too_late(job) then
    return failures.declare(job, 'expired', 'Expired', 'It did not start before it expired.')
  end
  local message = 'It was still waiting after retry_for.'
  failures.declare(job, 'expired', 'Expired', message, job.next_redrive)
end

-- Removes the record of a failure. The caller gives the job a new round, or ends it.
function failures.remove(job)
  local record = records.read(keys.failed, job.id)
  if record then index(record, job, -1) end
  redis.call('HDEL', keys.failed, job.id)
  deadlines.clear_timer(job)
end

function failures.forget(job)
  failures.remove(job)
  ending.finish({job}, 'cancelled')
end

return failures
