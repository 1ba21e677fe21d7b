-- Acting on the timers that are due, and telling workers when the next one is. Exchanges do this,
-- so no process of its own is needed.

local call = require('base.call')
local keys = require('base.keys')
local visits = require('base.visits')

local MOST_PER_CALL = 100
-- How late the workers that do not keep watch look at a timer, for each process in the fleet.
local LAG_PER_PROCESS = 20

local timers = {}

-- When a worker is next needed.
function timers.next_due()
  return tonumber(redis.call('ZRANGE', keys.timers, '0', '0', 'WITHSCORES')[2]) or math.huge
end

-- Visits what is due: all of it, or that whose name matches `pattern`.
function timers.run_due(pattern)
  local due = redis.call('ZRANGEBYSCORE', keys.timers, '-inf', call.now, 'LIMIT', 0, MOST_PER_CALL)
  for _, name in ipairs(due) do
    if string.find(name, pattern or '') then visits.touch(name) end
  end
  visits.run()
end

-- When this holder should call for the timer at `due`. One holder keeps watch and calls on time.
-- The others only stand by, so that a timer does not wake the whole fleet.
function timers.call_at(holder, due)
  local watch = redis.call('HMGET', keys.meta, 'watcher', 'watch_at')
  local watcher, watch_at = watch[1], tonumber(watch[2]) or 0
  local is_covered = watch_at > call.now and watch_at <= due
  if is_covered and watcher ~= holder then
    return due + LAG_PER_PROCESS * redis.call('ZCARD', keys.leases)
  end
  if watcher ~= holder or watch_at ~= due then
    redis.call('HSET', keys.meta, 'watcher', holder, 'watch_at', due)
  end
  return due
end

-- A holder that has ended keeps no watch. Returns whether it had one.
function timers.end_watch(holder)
  if redis.call('HGET', keys.meta, 'watcher') ~= holder then return false end
  redis.call('HDEL', keys.meta, 'watcher', 'watch_at')
  return true
end

return timers
