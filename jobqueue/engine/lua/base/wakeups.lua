-- Waking idle workers. A lost wake-up costs only time, since workers also poll.

local call = require('base.call')
local keys = require('base.keys')

local wakeups = {}

-- Says whether the queue needs a worker's attention. The last word in a call counts, so work
-- that the caller has taken for itself wakes nobody.
function wakeups.set(queue, is_wanted)
  call.memory.wakeups[queue] = is_wanted or nil
end

function wakeups.set_for_every_queue()
  for _, queue in ipairs(redis.call('SMEMBERS', keys.queue_names)) do wakeups.set(queue, true) end
end

-- Wakes one worker that names the queue, and one that serves every queue.
function wakeups.send()
  local wanted = call.memory.wakeups
  for queue in pairs(wanted) do redis.call('ZADD', keys.wake .. ':' .. queue, '0', '') end
  if next(wanted) then redis.call('ZADD', keys.wake, '0', '') end
end

return wakeups
