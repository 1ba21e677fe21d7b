-- Notes how a call to one of a Failover's targets went, and reads the marks of them all.
-- A target's mark is a set of its recent failures, which expires.
--
-- request  targets            their digests
--          failed, recovered  optional: a target's number, from 1
--          token              names the failure, so that a repeat counts once
--          max_fails          so many failures mark a target as down
--          down_for           milliseconds over which failures count, and for which a mark lasts
-- reply    each {failures, milliseconds until they are forgotten}

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')

local request = call.request

local function mark_of(number)
  return keys['failover:' .. request.targets[number]]
end

local function note_failure(key)
  redis.call('SADD', key, request.token)
  local failures = redis.call('SCARD', key)
  if failures == 1 or failures >= request.max_fails then
    call.expire(key, request.down_for)
  end
  if failures > request.max_fails then redis.call('SREM', key, request.token) end
end

return frame.run(function()
  if request.recovered then redis.call('DEL', mark_of(request.recovered)) end
  if request.failed then note_failure(mark_of(request.failed)) end
  local marks = {}
  for i = 1, #request.targets do
    marks[i] = {redis.call('SCARD', mark_of(i)), redis.call('PTTL', mark_of(i))}
  end
  return marks
end)
