-- The way back from a failure: a new round of tries, by an operator's `retry` or by a redrive.

local activity = require('core.activity')
local call = require('base.call')
local delayed = require('core.delayed')
local failures = require('core.failures')
local flows = require('workflows.flows')
local jobs = require('core.jobs')
local keys = require('base.keys')
local moves = require('core.moves')
local records = require('base.records')
local unique = require('core.unique')

local UNIQUE_KEY_RECHECK = 60000

-- The fields of a state record that describe one round. All others outlast it.
local OF_ONE_ROUND = {
  'failed', 'tries', 'wait', 'expires', 'retried', 'redrives', 'next_redrive', 'crashes', 'losses',
  'timed_out', 'unrepeatable', 'unreadable_since', 'failed_call_at', 'turn', 'debounce_until',
}

local reviving = {}

function reviving.plan_redrive(job, wait)
  job.redrive_at, job.redrives = call.after(wait), (job.redrives or 0) + 1
  delayed.set_alarm(job, job.redrive_at)
  flows.list_redrive(job, 'SADD')
end

function reviving.call_off_redrive(job)
  job.redrive_at = nil
  delayed.clear_alarm(job)
  flows.list_redrive(job, 'SREM')
end

-- Returns false, and does nothing, if a newer job holds the failed job's unique key.
-- `redrives` is how many it has had, or nil to start its ladder afresh.
function reviving.revive(job, due, redrives)
  if not unique.retake(job) then return false end
  failures.remove(job)
  flows.report(job, nil)
  for _, field in ipairs(OF_ONE_ROUND) do job[field] = nil end
  job.has_run, job.revived = true, true
  jobs.add_event(job, redrives and 'redriven' or 'retried')
  if redrives then
    job.redrives, job.retried = redrives, true
  else
    job.start_within, job.start_by = nil, nil -- Whoever retries an expired job wants it to run.
  end
  if job.order then require('core.ordering').join(job, due) else moves.run_at(job, due) end
  return true
end

-- The job's workflow has been cancelled, so no redrive will come and its failure is final.
function reviving.give_up(job)
  reviving.call_off_redrive(job)
  flows.report(job, 'failed')
  local hook_job = failures.new_hook_job(job, records.read(keys.failed, job.id))
  jobs.save(job)
  moves.make_ready(hook_job, 'front')
end

-- The time for a failed job's redrive has come.
function reviving.redrive(job)
  if flows.is_stopped(job) then return reviving.give_up(job) end
  if reviving.revive(job, call.now, job.redrives) then
    return activity.log_job('redriven', job, {})
  end
  job.redrive_at = call.now + UNIQUE_KEY_RECHECK
  delayed.set_alarm(job, job.redrive_at)
  jobs.save(job)
end

return reviving
