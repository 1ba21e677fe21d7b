-- The signals that wake idle workers. A lost one costs only time, since workers also poll.

local call = require('base.call')
local keys = require('base.keys')

local signals = {}

-- Says whether the queue needs a worker's attention. The last word in a call counts, so work
-- that the caller has taken for itself wakes nobody.
function signals.set(queue, is_wanted)
  call.memory.signals[queue] = is_wanted or nil
end

function signals.set_for_every_queue()
  for _, queue in ipairs(redis.call('SMEMBERS', keys.queue_names)) do signals.set(queue, true) end
end

-- Wakes one worker that names the queue, and one that serves every queue.
function signals.send()
  local wanted = call.memory.signals
  for queue in pairs(wanted) do redis.call('ZADD', keys.wake .. ':' .. queue, '0', '') end
  if next(wanted) then redis.call('ZADD', keys.wake, '0', '') end
end

return signals
