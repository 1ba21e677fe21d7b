-- The set of queue names.

local frame = require('base.frame')
local keys = require('base.keys')

local MAX_QUEUES = 1000

local queues = {}

-- Adds the names that are new. Returns a rejection, and writes nothing, if they do not fit.
function queues.register(names)
  local new = {}
  for _, queue in ipairs(names) do
    if redis.call('SISMEMBER', keys.queue_names, queue) == 0 then new[#new + 1] = queue end
  end
  if #new == 0 then return nil end
  if redis.call('SCARD', keys.queue_names) + #new > MAX_QUEUES then
    return frame.reject('QUEUES', 'Cannot add the queue "' .. new[1] .. '": a namespace holds at '
      .. 'most ' .. MAX_QUEUES .. ' queues. Drop one with `jobqueue clear --remove`, and keep '
      .. 'tenants apart with fair_by.')
  end
  redis.call('SADD', keys.queue_names, unpack(new))
  redis.call('HSETNX', keys.meta, 'format', frame.FORMAT)
end

return queues
