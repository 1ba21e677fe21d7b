-- Renews the leases of a worker and its children, and tells it what needs its attention.
--
-- request  worker, holders  its id, and those of its children
--          info             what operators see of it, as JSON
--          lease            milliseconds
--          served           its queues (absent: all)
-- reply    {now, time of the last `restart`, and of the last `reload`, revoked holders, expired
--          holders, whether suspects wait to run alone}

local call = require('base.call')
local claim = require('ready.claim')
local frame = require('base.frame')
local keys = require('base.keys')

local MOST_EXPIRED = 20

local request = call.request

return frame.run(function()
  frame.even_when_full()
  local deadline, revoked = call.now + request.lease, {}
  local leases = {deadline, request.worker}
  for _, holder in ipairs(request.holders) do
    if redis.call('GET', keys['receipt:' .. holder]) == 'revoked' then
      revoked[#revoked + 1] = holder
    else
      leases[#leases + 1] = deadline
      leases[#leases + 1] = holder
    end
  end
  redis.call('ZADD', keys.leases, unpack(leases))
  redis.call('HSET', keys.workers, request.worker, call.stamp .. request.info)

  local has_suspects = false
  if redis.call('EXISTS', keys.waiting, keys.overruns) > 0 then
    require('holders.overruns').end_orphans()
    require('base.visits').run()
    has_suspects = claim.queues_with_work(true)[1] ~= nil
  end
  local asked_at = redis.call('HMGET', keys.meta, 'restart', 'reload')
  return {
    call.now,
    tonumber(asked_at[1]) or 0,
    tonumber(asked_at[2]) or 0,
    revoked,
    redis.call('ZRANGEBYSCORE', keys.leases, 0, call.now, 'LIMIT', 0, MOST_EXPIRED),
    has_suspects and 1 or 0,
  }
end)
