-- Cancelling a job that a holder has. Only a worker can stop it, so the request is stored: in the
-- job's record, and in the set `cancelling`, which holders read while they run jobs.
--
-- The job ends when a worker says that it has stopped it, or that it has succeeded. If it leaves
-- its holder in any other way, it goes to the front of its queue, and the next worker ends it.

local jobs = require('core.jobs')
local keys = require('base.keys')

local cancelling = {}

function cancelling.request(job)
  job.cancelling = true
  -- If it has to wait for a run to stop, no deadline may fail it meanwhile.
  job.retry_for, job.expires, job.start_within, job.start_by = nil, nil, nil, nil
  jobs.save(job)
  redis.call('SADD', keys.cancelling, job.id)
end

-- For a job that has left its holder, and may have a run that is `still_running` there.
function cancelling.pass_on(job, still_running)
  if still_running then require('core.overruns').begin(job) end
  if job.guards then require('guards.admission').free(job) end
  job.crashes = nil
  require('core.moves').make_ready(job, 'front')
end

-- For held jobs that are about to ask their guards, which might park them for long.
-- Returns those that are not being cancelled.
function cancelling.pass_on_any(held)
  local others = {}
  for _, job in ipairs(held) do
    if job.cancelling then
      require('core.holding').take_back({job})
      cancelling.pass_on(job)
    else
      others[#others + 1] = job
    end
  end
  return others
end

return cancelling
