-- Noting the ways of being held up that a queue's counts would not show.

local call = require('base.call')
local counters = require('base.counters')
local keys = require('base.keys')

local holdups = {}

-- For an ordering key whose gate has just gained or lost a job. `held_up_keys` has since when the
-- first job there has been the next in turn.
function holdups.note_key(lock, has_moved_on)
  if not string.find(lock, '^order:') then return end
  local length = require('core.waits').length(lock)
  if length == 0 then
    redis.call('ZREM', keys.held_up_keys, lock)
  elseif has_moved_on or length == 1 then
    redis.call('ZADD', keys.held_up_keys, call.digits(call.now), lock)
  end
end

-- A job that is released twice in a row counts toward its queue's oldest wait, from the first time.
function holdups.note_release(job)
  local since = job.released_at
  if since then redis.call('ZADD', keys['oldest:' .. job.queue], since, job.id) end
  job.released_at = since or call.now
end

function holdups.end_releases(job)
  job.released_at = nil
  redis.call('ZREM', keys['oldest:' .. job.queue], job.id)
end

-- A job that keeps its last try behind a breaker blocks its ordering key, as a failed one does.
function holdups.set_blocking(job, is_blocking)
  job.is_blocking = is_blocking or nil
  counters.add(job.queue, 'blocked', is_blocking and 1 or -1)
end

return holdups
