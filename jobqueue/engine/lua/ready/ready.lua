-- The way into and out of a queue. No script outside this folder knows how ready jobs are kept.
--
-- A plain job goes in the sorted set `ready:QUEUE`. The sorted set `active` holds the queues that
-- have such jobs, by when each was last served. A job with a priority or a tenant goes in a line of
-- its kind; see lines.lua.

local call = require('base.call')
local fifo = require('ready.fifo')
local keys = require('base.keys')

local ready = {}

-- Adds jobs that have no priority and no tenant. It writes no record for them.
function ready.add_plain(queue, ids, joins_at)
  local was_empty = fifo.push(queue, ids, joins_at)
  if not was_empty then return end
  redis.call('ZADD', keys.active, call.digits(call.now), queue)
  require('base.wakeups').set(queue, true)
end

-- Adds a job to those like it, and saves it. For `joins_at`, see `fifo.push`.
function ready.add(job, joins_at)
  local jobs = require('core.jobs')
  if job.priority or job.tenant then
    require('ready.lines').add(job, joins_at)
  else
    ready.add_plain(job.queue, {job.id}, joins_at)
  end
  jobs.enter(job, 'ready')
  jobs.save(job)
end

function ready.remove(job)
  if job.line then return require('ready.lines').remove(job) end
  local is_empty = not fifo.remove(job.queue, job.id)
  if is_empty then redis.call('ZREM', keys.active, job.queue) end
end

-- Takes plain jobs from the front of a queue. Returns their ids, and whether it has more.
-- The queue then goes behind the others. That is skipped if it `is_only_one`: no other has work.
function ready.pop(queue, most, is_only_one)
  local ids, next_since = fifo.pop(queue, most)
  if not next_since then
    redis.call('ZREM', keys.active, queue)
  elseif not is_only_one then
    redis.call('ZADD', keys.active, call.exact_now, queue)
  end
  return ids, next_since ~= nil
end

-- After a pause, the queue is first in turn.
function ready.resume(queue)
  redis.call('ZADD', keys.active, 'XX', 0, queue)
  redis.call('ZADD', keys.offering, 'XX', 0, queue)
  require('base.wakeups').set(queue, true)
end

return ready
