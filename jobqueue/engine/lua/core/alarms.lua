-- Acting on the timers that are due, and telling workers when the next one is. Only an exchange
-- does this, so no process of its own is needed.

local call = require('base.call')
local keys = require('base.keys')
local visits = require('base.visits')

local MOST_PER_CALL = 100
-- How late the workers that do not keep watch look at a timer, for each process in the fleet.
local LAG_PER_PROCESS = 20
-- A 0.1.0 worker that is still running gets this long to see to its own timers.
local HEAD_START = 1000

local alarms = {}

local function earliest(key)
  return tonumber(redis.call('ZRANGE', key, '0', '0', 'WITHSCORES')[2]) or math.huge
end

local function due_in(key, time)
  return redis.call('ZRANGEBYSCORE', key, '-inf', time, 'LIMIT', 0, MOST_PER_CALL)
end

-- When a worker is next needed.
function alarms.next_due()
  local sets = redis.call('EXISTS', keys.alarms, keys.delayed, keys.timers)
  if sets == 0 then return math.huge end
  local due = earliest(keys.alarms)
  local has_only_alarms = sets == 1 and due < math.huge
  if has_only_alarms then return due end
  if redis.call('EXISTS', keys.delayed) == 1 then return call.now end
  return math.min(due, earliest(keys.timers) + HEAD_START)
end

function alarms.sound()
  for _, name in ipairs(due_in(keys.alarms, call.now)) do visits.touch(name) end
  visits.run()
  local has_timers_of_0_1_0 = redis.call('EXISTS', keys.delayed, keys.timers) > 0
  if not has_timers_of_0_1_0 then return end
  local upgrade = require('core.upgrade')
  upgrade.take_over_alarms()
  for _, name in ipairs(due_in(keys.timers, call.now - HEAD_START)) do
    upgrade.take_over_timer(name)
  end
end

-- When this holder should call for the timer at `due`. One holder keeps watch and calls on time.
-- The others only stand by, so that a timer does not wake the whole fleet.
function alarms.call_at(holder, due)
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
function alarms.end_watch(holder)
  if redis.call('HGET', keys.meta, 'watcher') ~= holder then return false end
  redis.call('HDEL', keys.meta, 'watcher', 'watch_at')
  return true
end

return alarms
