-- Settling: recording what became of the jobs that a holder had claimed.
-- include: holding endings

local CRASHES_TO_FAIL = CRASHES_TO_ISOLATE + 2

local settle = {}

function settle.let_go(job)
  redis.call('HDEL', K.running, job.id)
  count(job.queue, 'running', -1)
end

-- The job, if this holder still has it.
function settle.held(id)
  local queue = holding.queue_of(redis.call('HGET', K.running, id))
  return queue and jobs.load(id, queue)
end

function settle.success(job)
  if job.tries or job.revived then jobs.log('succeeded', job, {attempt = (job.tries or 0) + 1}) end
  jobs.finish(job, 'succeeded')
end

-- A try that ended in an error. Returns a notice if the job has now failed for good.
function settle.failure(job, ended)
  local try = (job.tries or 0) + 1
  local pause = guards.free(job, ended.verdict) or job.excused
  local excused = pause and not ended.final
  job.has_run, job.unrepeatable, job.crashes, job.timed_out, job.excused = true, nil, nil, nil, nil
  failures.remember(job, ended.error, try)
  if not excused and ended.spends_try then job.tries = try end
  if not excused and ended.reason then
    return failures.record(job, ended.reason, ended.error, ended.redrive)
  end
  job.wait, job.unreadable_since = math.max(ended.wait or 0, pause or 0), nil
  job.retried = job.retried or not excused
  activity.count(job.queue, 'retried', 1)
  jobs.log('retrying', job, {
    attempt = try, tries = ended.tries, wait = job.wait, error = ended.error.type,
    excused = excused or nil})
  jobs.run_at(job, after(job.wait))
end

-- The job waits and spends no try: it asked to, or this worker cannot read it.
function settle.release(job, ended)
  guards.free(job)
  job.has_run, job.unrepeatable, job.crashes = true, nil, nil
  job.unreadable_since = ended.unreadable and (job.unreadable_since or now) or nil
  jobs.run_at(job, after(ended.wait))
end

-- The job comes back without an outcome. `blame` is nil if it played no part in that, 'crash'
-- if it ran when its process died, 'suspect' if it may have frozen it, or 'timeout'.
function settle.interruption(job, blame, cause)
  job.excused = guards.free(job, blame == 'timeout' and 'failure' or nil) or job.excused
  if job.notice and blame then blame = 'crash' end
  if blame == 'crash' then job.crashes = (job.crashes or 0) + 1 end
  if blame == 'suspect' then job.crashes = math.max(job.crashes or 0, CRASHES_TO_ISOLATE) end
  -- The policy for a timeout is in the job's class, so the next worker to claim it applies it.
  if blame == 'timeout' then job.timed_out, job.crashes = true, nil end
  local lethal = (job.crashes or 0) >= CRASHES_TO_FAIL
  if job.notice and lethal then return jobs.finish(job, 'cancelled') end
  if job.unrepeatable or lethal then job.tries = (job.tries or 0) + 1 end
  if job.unrepeatable then
    return failures.declare(job, 'outcome_unknown', 'OutcomeUnknown',
      'The run was cut short (' .. cause .. '), and the job is not idempotent.')
  elseif lethal then
    return failures.declare(job, 'crash', 'Crash',
      'Even when the job ran alone, ' .. cause .. '.')
  end
  if blame then
    job.has_run = true
    jobs.log('interrupted', job, {error = cause})
  end
  jobs.make_ready(job, 'LPUSH')
end
