-- What becomes of a job that a holder has let go of without a success.
--
-- Only the worker knows a job's class, so the worker decides whether it is retried or fails.
-- Nothing here overrules that.

local activity = require('core.activity')
local call = require('base.call')
local cancelling = require('core.cancelling')
local counters = require('base.counters')
local ending = require('core.ending')
local jobs = require('core.jobs')
local moves = require('core.moves')
local notes = require('core.notes')

local CRASHES_TO_FAIL = jobs.CRASHES_TO_ISOLATE + 2
-- Losing a whole worker is seldom a job's doing, so only this many losses make it a suspect.
local LOSSES_TO_ISOLATE = 5

local settle = {}

local function free_guards(job, verdict)
  if job.guards then require('guards.admission').free(job, verdict) end
end

-- A job that has started no longer expires.
local function note_start(job)
  job.start_within, job.start_by = nil, nil
end

-- The run came to its end, so what earlier interruptions left no longer counts against the job.
local function note_whole_run(job, is_release)
  if is_release then
    require('watching.holdups').note_release(job)
  elseif job.released_at then
    require('watching.holdups').end_releases(job)
  end
  job.has_run, job.unrepeatable, job.timed_out, job.turn = true, nil, nil, nil
  job.crashes, job.losses = nil, nil
end

-- A try ended in an error. If the job has now failed for good, returns its hook job.
function settle.error(job, outcome)
  if job.cancelling == 'now' then return cancelling.pass_on(job, outcome.still_running) end
  local try = (job.tries or 0) + 1
  if outcome.still_running then require('holders.overruns').begin(job) end
  free_guards(job, outcome.verdict)
  local crashes, losses = job.crashes, job.losses
  note_whole_run(job)
  if outcome.reason == 'expired' and not outcome.spends_try then
    job.crashes, job.losses = crashes, losses -- This may have been found before it could start.
  else
    note_start(job)
  end
  notes.add_error(job, outcome.error, try)
  if outcome.spends_try then job.tries = try end
  if outcome.reason then
    return require('core.failures').record(job, outcome.reason, outcome.error, outcome.redrive)
  end
  job.backoff, job.unreadable = outcome.wait, nil
  counters.add_outcome(job.queue, 'retried', 1)
  activity.log_job('retrying', job, {
    attempt = try, tries = outcome.tries, wait = job.backoff, error = outcome.error.type})
  moves.run_at(job, call.after(job.backoff))
end

-- The job spends no try: it asked to wait, stopped at a checkpoint, or is unreadable there.
function settle.release(job, outcome)
  if job.cancelling == 'now' then return cancelling.pass_on(job) end
  if outcome.unreadable then
    free_guards(job, 'unstarted')
    local since = job.unreadable and job.unreadable.since or call.now
    job.unreadable = {why = outcome.unreadable, since = since}
  else
    free_guards(job)
    note_start(job)
    job.unreadable = nil
    notes.add_pause(job, {kind = outcome.keeps_place and 'put back' or 'released'})
  end
  local turn, has_run = job.turn, job.has_run
  local crashes, losses, timed_out = job.crashes, job.losses, job.timed_out
  note_whole_run(job, not outcome.keeps_place)
  if outcome.unreadable then -- There was no run, so nothing is forgiven.
    job.has_run, job.crashes, job.losses, job.timed_out = has_run, crashes, losses, timed_out
  end
  if not outcome.keeps_place then return moves.run_at(job, call.after(outcome.wait)) end
  job.turn = turn
  moves.make_ready(job, 'front')
end

-- The job has come to a wait that is not over. After it, its count of tries starts again.
function settle.park(job, outcome)
  if job.cancelling == 'now' then return cancelling.pass_on(job) end
  free_guards(job)
  note_start(job)
  note_whole_run(job)
  job.tries, job.backoff, job.retry_until, job.redrives, job.unreadable = nil, nil, nil, nil, nil
  require('durable.mailbox').park(job, outcome)
end

-- The worker has stopped the job, as it was asked to.
function settle.cancel(job, outcome)
  if outcome.still_running then require('holders.overruns').begin(job) end
  ending.finish({job}, 'cancelled')
end

-- The job succeeded without calling its service, so its guards learn nothing from it.
function settle.skip(job, outcome)
  free_guards(job)
  job.skipped, job.is_bare = outcome.why, nil
  ending.finish({job}, 'succeeded')
end

-- The job never started. It returns the room that it took at its guards, and keeps its place.
function settle.hand_back(job)
  -- After a rollback of Redis, a holder also hands back jobs that it has run and forgotten.
  if job.unrepeatable then return settle.interruption(job, nil, 'its worker lost track of it') end
  -- Another holder may have handed back older jobs. A wait at a guard was none in the queue.
  local joins_at = not job.guards and call.memory.ready_at[job.id] or 'front'
  free_guards(job, 'unstarted')
  moves.make_ready(job, joins_at)
end

-- The worker has found the job past its `start_by`, unless a later dispatch has moved that.
function settle.expire(job)
  if not jobs.is_too_late(job) then return settle.hand_back(job) end
  free_guards(job, 'unstarted')
  require('core.failures').expire(job)
end

local function count_blame(job, blame)
  -- An errand runs none of the app's code, and another job would wait for ever without it.
  if job.notice and job.notice.errand then return end
  local crashes = job.crashes or 0
  if blame == 'loss' and crashes < jobs.CRASHES_TO_ISOLATE then
    job.losses = (job.losses or 0) + 1
    if job.losses >= LOSSES_TO_ISOLATE then job.crashes = jobs.CRASHES_TO_ISOLATE end
  elseif blame == 'crash' or blame == 'loss' or job.notice then
    job.crashes = crashes + 1
  elseif blame == 'suspect' then
    job.crashes = math.max(crashes, jobs.CRASHES_TO_ISOLATE)
  elseif blame == 'timeout' then
    -- The policy for a timeout is in the job's class, so the next worker to claim it applies it.
    job.timed_out, job.crashes = true, nil
  end
end

-- The job's holder has ended. `blame` is nil if the job played no part in that, or else
--   'crash'    it was running when its process died
--   'loss'     it was held when its whole worker fell silent
--   'suspect'  it may have frozen its process
--   'timeout'  its process was killed to stop it
function settle.interruption(job, blame, cause)
  if job.cancelling == 'now' then return cancelling.pass_on(job) end
  local failures = require('core.failures')
  if blame == 'timeout' then free_guards(job, 'failure') else free_guards(job) end
  if blame then count_blame(job, blame) end
  local is_lethal = (job.crashes or 0) >= CRASHES_TO_FAIL
  if job.notice and is_lethal then return ending.finish({job}, 'cancelled') end
  if job.unrepeatable or is_lethal then job.tries = (job.tries or 0) + 1 end
  if job.unrepeatable then
    return failures.declare(job, 'outcome_unknown', 'OutcomeUnknown',
      'The run was cut short (' .. cause .. '), and the job is not idempotent.')
  end
  if is_lethal then
    return failures.declare(job, 'crash', 'Crash', 'Even when the job ran alone, ' .. cause .. '.')
  end
  -- A unique job may have started, which decides what a later dispatch does.
  if blame or job.debounce_until or job.unique_until_started then job.has_run = true end
  if blame or job.has_run then notes.add_pause(job, {kind = 'interrupted', detail = cause}) end
  if blame then activity.log_job('interrupted', job, {error = cause}) end
  moves.make_ready(job, 'front')
end

return settle
