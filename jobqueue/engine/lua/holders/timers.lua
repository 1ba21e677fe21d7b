-- Acting on the timers that are due, and telling workers when the next one is. Exchanges do this,
-- so no process of its own is needed.

local call = require('base.call')
local keys = require('base.keys')
local visits = require('base.visits')

local MOST_PER_CALL = 100
-- How late all holders but the timekeeper look at a timer, for each process in the fleet.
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

-- When this holder should call for the timer at `due`. One holder, the timekeeper, calls on time.
-- The others call later, in case it has died, so that a timer does not wake the whole fleet.
function timers.call_at(holder, due)
  local stored = redis.call('HMGET', keys.meta, 'timekeeper', 'timekeeper_at')
  local timekeeper, calls_at = stored[1], tonumber(stored[2]) or 0
  local is_covered = calls_at > call.now and calls_at <= due
  if is_covered and timekeeper ~= holder then
    return due + LAG_PER_PROCESS * redis.call('ZCARD', keys.leases)
  end
  if timekeeper ~= holder or calls_at ~= due then
    redis.call('HSET', keys.meta, 'timekeeper', holder, 'timekeeper_at', due)
  end
  return due
end

-- For a holder that has ended.
function timers.forget_timekeeper(holder)
  if redis.call('HGET', keys.meta, 'timekeeper') ~= holder then return end
  redis.call('HDEL', keys.meta, 'timekeeper', 'timekeeper_at')
end

return timers
