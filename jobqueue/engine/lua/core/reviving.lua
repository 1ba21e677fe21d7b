-- The way back from a failure: a new round of tries, by an operator's `retry` or by a redrive.

local activity = require('core.activity')
local call = require('base.call')
local deadlines = require('core.deadlines')
local failures = require('core.failures')
local flows = require('workflows.flows')
local jobs = require('core.jobs')
local keys = require('base.keys')
local moves = require('core.moves')
local records = require('base.records')
local unique = require('keyed.unique')

local UNIQUE_KEY_RECHECK = 60000

-- The fields of a record that describe one round. All others outlast it.
local OF_ONE_ROUND = {
  'tries', 'backoff', 'retry_until', 'redrives', 'next_redrive', 'timed_out', 'unrepeatable',
  'unreadable', 'failed_call_at', 'turn',
}

local reviving = {}

-- What keeps a failed job from a new round: 'workflow', what unique.obstacle says, or nil.
function reviving.obstacle(job, has_named_it)
  if flows.is_stopped(job) then return 'workflow' end
  return job.unique and unique.obstacle(job, has_named_it)
end

-- `redrives` is how many it has had, or nil to start its ladder afresh.
function reviving.revive(job, due, redrives)
  local needs_key = job.unique and (job.debounce_until or not job.unique_until_started)
  if needs_key then unique.hold(job) end
  failures.remove(job)
  flows.report(job, nil)
  for _, field in ipairs(OF_ONE_ROUND) do job[field] = nil end
  if job.gather then job.gather.alone = nil end
  job.has_run, job.redrives = true, redrives
  -- An operator who retries an expired job wants it to run. A redrive does not extend its time,
  -- nor forgive its crashes.
  if not redrives then
    job.start_within, job.start_by, job.crashes, job.losses = nil, nil, nil, nil
  end
  jobs.add_event(job, redrives and 'redriven' or 'retried')
  moves.start_round(job, due)
end

-- No redrive will come after all, so the job's failure is final.
function reviving.give_up(job)
  deadlines.clear_timer(job)
  flows.report(job, 'failed')
  if job.inboxes then require('watching.news').post_ending(job, 'failed') end
  if job.waiters then require('durable.children').tell(job, 'failed') end
  local hook_job = failures.new_hook_job(job, records.read(keys.failed, job.id))
  jobs.save(job)
  moves.make_ready(hook_job, 'front')
end

-- The time for a failed job's redrive has come.
function reviving.redrive(job)
  local obstacle = reviving.obstacle(job, false)
  if obstacle == 'unique' then
    deadlines.set_timer(job, call.now + UNIQUE_KEY_RECHECK)
    return jobs.save(job)
  end
  if obstacle then return reviving.give_up(job) end
  reviving.revive(job, call.now, job.redrives)
  activity.log_job('redriven', job, {})
end

return reviving
