-- Cancelling jobs. One that no holder has simply ends. For a held one, the wish is stored in its
-- record, as `cancelling`:
--
--   'afterwards'  Its run may finish, but it is not to start again.
--   'now'         Its worker is to stop it, and finds its id in the set `cancelling`. It ends when
--                 a worker says that it has stopped it, or that it has succeeded. If it leaves its
--                 holder in another way, it goes to the front of its queue for a worker to end.

local jobs = require('core.jobs')
local keys = require('base.keys')

local cancelling = {}

-- For a job that is ready, delayed or waiting.
function cancelling.cancel(job)
  require('core.waits').leave(job)
  require('core.ending').finish({job}, 'cancelled')
end

-- For a held job. From now on it stands for no new dispatch of its unique key.
function cancelling.request(job, when)
  if job.cancelling ~= 'now' then job.cancelling = when end
  if job.unique then require('keyed.unique').release(job) end
  if when == 'now' then
    -- If it has to wait for a run to stop, no deadline may fail it meanwhile.
    job.retry_for, job.retry_until, job.start_within, job.start_by = nil, nil, nil, nil
    redis.call('SADD', keys.cancelling, job.id)
  end
  jobs.save(job)
end

-- Whether the job may not start again: it was cancelled while held, or its workflow was.
function cancelling.is_called_off(job)
  if job.cancelling then return job.cancelling == 'afterwards' end
  return job.flow ~= nil and require('workflows.flows').is_stopped(job)
end

-- For a job between two places. Returns whether it has ended.
function cancelling.end_if_called_off(job)
  if not cancelling.is_called_off(job) then return false end
  require('core.ending').finish({job}, 'cancelled')
  return true
end

-- For a job that was to be stopped and has left its holder, where a run may be `still_running`.
function cancelling.pass_on(job, still_running)
  if still_running then require('holders.overruns').begin(job) end
  if job.guards then require('guards.admission').free(job) end
  job.crashes = nil
  require('core.moves').make_ready(job, 'front')
end

return cancelling
