-- Renews the leases of a worker and its children, and tells it what needs its attention.
--
-- request  worker, info  its id, and what operators see of it
--          holders       its children; their receipts are the last of the KEYS
--          lease         milliseconds
--          served        its queues (absent: all)
-- reply    {now, time of the last `restart` or 0, revoked holders, expired holders, has suspects}
-- include: suspects

run_even_when_full()
local deadline, revoked = now + request.lease, {}
local leases = {deadline, request.worker}
for i, holder in ipairs(request.holders) do
  if redis.call('GET', KEYS[#KEYS - #request.holders + i]) == 'revoked' then
    revoked[#revoked + 1] = holder
  else
    leases[#leases + 1] = deadline
    leases[#leases + 1] = holder
  end
end
redis.call('ZADD', K.leases, unpack(leases))
redis.call('HSET', K.workers, request.worker, stamp .. request.info)
return {
  now,
  tonumber(redis.call('HGET', K.meta, 'restart')) or 0,
  revoked,
  redis.call('ZRANGEBYSCORE', K.leases, 0, now, 'LIMIT', 0, 20),
  suspects.first(request.served) and 1 or 0,
}
