-- Notes how a call to one of a Failover's targets went, and reads the marks of them all.
--
-- KEYS     one per target: a set of its recent failures, which expires
-- request  failed, recovered  optional: a target's number, from 1
--          token              names the failure, so that a repeat counts once
--          max_fails          so many failures mark a target as down
--          down_for           milliseconds over which failures count, and for which a mark lasts
-- reply    each {failures, milliseconds until they are forgotten}

local request = cjson.decode(ARGV[1])

if request.recovered then redis.call('DEL', KEYS[request.recovered]) end
if request.failed then
  local key = KEYS[request.failed]
  redis.call('SADD', key, request.token)
  local failures = redis.call('SCARD', key)
  if failures == 1 or failures >= request.max_fails then
    redis.call('PEXPIRE', key, request.down_for)
  end
  if failures > request.max_fails then redis.call('SREM', key, request.token) end
end

local marks = {}
for i, key in ipairs(KEYS) do marks[i] = {redis.call('SCARD', key), redis.call('PTTL', key)} end
return marks
