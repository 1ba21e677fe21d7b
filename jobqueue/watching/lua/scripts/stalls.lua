-- Finds what is held up, or chooses the one worker that announces each stall.
--
-- request  before   for `find`: a time
--          stalled  for `announce`: the names of the present stalls
--          lasting  the names of those that are not over, or may soon be stalls
--          over_before  a stall that nobody has found since this time is over
--          not_after  when what the caller has seen is out of date, as after a freeze

local call = require('base.call')
local frame = require('base.frame')
local jobs = require('core.jobs')
local keys = require('base.keys')
local waits = require('core.waits')

local MOST = 500
local REMEMBERED_FOR = 7 * 24 * 3600 * 1000

local request = call.request

local function oldest_in(key)
  local flat = redis.call('ZRANGEBYSCORE', key, 0, request.before, 'WITHSCORES', 'LIMIT', 0, MOST)
  local position = -1
  return function()
    position = position + 2
    return flat[position], flat[position + 1]
  end
end

-- 'key', or 'ready key' if the job that holds it only waits for a worker. Nil if none is behind it.
local function kind_of_key(lock)
  local holder = jobs.load(redis.call('HGET', keys.locks, lock) or '')
  if not holder or waits.length(lock) == 0 then return nil end
  return holder.state == 'ready' and 'ready key' or 'key'
end

-- Returns each as {kind, name, since}.
local function find()
  local found = {}
  for lock, since in oldest_in(keys.held_up_keys) do
    local kind = kind_of_key(lock)
    if kind then found[#found + 1] = {kind, string.sub(lock, #'order:' + 1), since} end
  end
  for name, since in oldest_in(keys.skipping_schedules) do
    found[#found + 1] = {'skipping', name, since}
  end
  for _, owner in ipairs(redis.call('SMEMBERS', keys.schedule_owners)) do
    for name, due in oldest_in(keys['ticks:' .. owner]) do
      found[#found + 1] = {'schedule', name, due}
    end
  end
  return found
end

-- `stalls` has those that have been announced, by when they were last found. Returns each new
-- one -> true.
local function announce()
  if call.now > request.not_after then return {} end
  frame.even_when_full()
  for _, name in ipairs(request.lasting) do
    redis.call('ZADD', keys.stalls, 'XX', call.now, name)
  end
  redis.call('ZREMRANGEBYSCORE', keys.stalls, 0, '(' .. call.digits(request.over_before))
  local new = {}
  for _, name in ipairs(request.stalled) do
    new[name] = redis.call('ZADD', keys.stalls, call.now, name) == 1 or nil
  end
  call.expire(keys.stalls, REMEMBERED_FOR)
  return new
end

if request.before then return frame.run(find) end
return frame.once(announce)
