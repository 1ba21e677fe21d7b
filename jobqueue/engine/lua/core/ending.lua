-- The one way in which jobs end. Whatever must happen when a job is over hangs on `finish`.

local counters = require('base.counters')
local keys = require('base.keys')

local ending = {}

-- Frees what the job holds, and tells its workflow. A failure that will be redriven is no outcome
-- for the workflow yet.
local function let_go_of_everything(job, reason)
  if job.guards then require('guards.admission').free(job, reason == 'succeeded' and 'success') end
  if job.cancelling then redis.call('SREM', keys.cancelling, job.id) end
  if job.unique then require('core.unique').free(job) end
  if job.holds_key then require('core.ordering').free(job, reason) end
  if job.flow and not job.redrive_at then require('workflows.flows').report(job, reason) end
  if job.callback_of and job.results and reason ~= 'failed' then
    require('workflows.results').count_reader(job, -1)
  end
end

local function count_successes(ended)
  local by_queue = {}
  for i = 1, #ended do
    local job = ended[i]
    if not job.notice then by_queue[job.queue] = (by_queue[job.queue] or 0) + 1 end
    if job.tries or job.revived then
      require('core.activity').log_job('succeeded', job, {attempt = (job.tries or 0) + 1})
    end
  end
  for queue, count in pairs(by_queue) do counters.add_outcome(queue, 'succeeded', count) end
end

-- Ends jobs that are no longer in a queue, in a lane or with a holder. `reason` is 'succeeded',
-- 'cancelled' or 'failed'. Only a failed job stays stored, and core/failures.lua saves it.
function ending.finish(ended, reason)
  local ids, with_record, with_notes, recorded = {}, {}, {}, {}
  for i = 1, #ended do
    local job = ended[i]
    ids[i] = job.id
    if not job.is_bare then
      with_record[#with_record + 1], recorded[#recorded + 1] = job.id, job
      if job.has_run or job.failed or job.notice then with_notes[#with_notes + 1] = job end
      let_go_of_everything(job, reason)
    end
  end
  if reason == 'failed' or #ids == 0 then return end
  if reason == 'succeeded' then count_successes(ended) end
  if reason ~= 'forwarded' then require('history.entries').add(ended, reason, recorded) end
  redis.call('HDEL', keys.jobs, unpack(ids))
  if with_record[1] then redis.call('HDEL', keys.states, unpack(with_record)) end
  if with_notes[1] then require('core.notes').delete(with_notes) end
end

-- Disposes of a job that has been taken out of its queue and is not to run. It may be only the
-- marker that cancelling leaves in a list, since a list is slow to search.
function ending.drop(job)
  if job.line then require('ready.lines').stopped_running({job}) end
  if not job.cancelled then return ending.finish({job}, 'cancelled') end
  redis.call('HDEL', keys.states, job.id)
  counters.add(job.queue, 'cancelled', -1)
end

return ending
