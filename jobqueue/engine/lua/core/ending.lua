-- The one way in which jobs end. Whatever must happen when a job is over hangs on `finish`.

local bodies = require('core.bodies')
local counters = require('base.counters')
local keys = require('base.keys')

local ending = {}

local function release_keys(job, reason)
  local has_failed = reason == 'failed'
  if job.unique and not (has_failed and job.debounce_until) then
    require('keyed.unique').release(job)
  end
  if not job.lock then return end
  local locks = require('keyed.locks')
  if not (has_failed and locks.is_kept_on_failure(job)) then locks.release(job.lock, job.id) end
end

-- Frees what the job holds, and tells its workflow and its waiters. A failure that will be
-- redriven, and so has a timer, is no outcome for them yet.
local function release(job, reason)
  if job.guards then require('guards.admission').free(job, reason == 'succeeded' and 'success') end
  if job.cancelling then redis.call('SREM', keys.cancelling, job.id) end
  release_keys(job, reason)
  if job.flow and not job.timer then require('workflows.flows').report(job, reason) end
  if job.is_blocking then require('watching.holdups').set_blocking(job, false) end
  if job.released_at then require('watching.holdups').end_releases(job) end
  if job.inboxes and not job.timer then require('watching.news').post_ending(job, reason) end
  local is_outcome = reason ~= 'moved' and not job.timer
  if job.waiters and is_outcome then require('durable.children').tell(job, reason) end
  if reason == 'failed' then return end
  if job.has_journal and is_outcome then require('durable.children').parent_ended(job, reason) end
  if job.schedule and reason == 'succeeded' then
    require('schedules.outcomes').note_success(job.schedule)
  end
  if job.names then require('keyed.naming').let_expire(job) end
  if job.callback_of and job.results then require('workflows.results').count_reader(job, -1) end
end

local function count_successes(ended)
  local by_queue = {}
  for i = 1, #ended do
    local job = ended[i]
    if not job.notice then by_queue[job.queue] = (by_queue[job.queue] or 0) + 1 end
    if job.tries or job.events then
      require('core.activity').log_job('succeeded', job, {attempt = (job.tries or 0) + 1})
    end
  end
  for queue, count in pairs(by_queue) do counters.add_outcome(queue, 'succeeded', count) end
end

-- Ends jobs that have left their queue, their wait or their holder. `reason` is 'succeeded',
-- 'cancelled', 'failed', or 'moved' for one that goes on in another store. Only a failed job stays
-- stored, and core/failures.lua saves it.
function ending.finish(ended, reason)
  local ids, recorded_ids, recorded = {}, {}, {}
  for i = 1, #ended do
    local job = ended[i]
    ids[i] = job.id
    if not job.is_bare then
      recorded_ids[#recorded_ids + 1], recorded[#recorded + 1] = job.id, job
      release(job, reason)
    end
  end
  if reason == 'failed' or #ids == 0 then return end
  if reason == 'succeeded' then count_successes(ended) end
  if reason ~= 'moved' then require('history.entries').add(ended, reason, recorded) end
  bodies.delete(ids)
  if not recorded[1] then return end
  redis.call('HDEL', keys.records, unpack(recorded_ids))
  require('core.notes').delete(recorded)
end

return ending
