-- Bodies stay as they are, sealed or not. Only a large one moves to a key of its own.

local bodies = require('core.bodies')
local call = require('base.call')
local keys = require('base.keys')

local LARGE = 8 * 1024 -- As in engine/bodies.py.

-- Returns whether the job has a body. One that was cancelled in a list has none.
return function(id)
  local size = redis.call('HSTRLEN', keys.jobs, id)
  if size <= LARGE then return size > 0 end
  local body = redis.call('HGET', keys.jobs, id)
  local header_end = string.find(body, '\n', 1, true)
  call.budget.bytes = call.budget.bytes - size
  if not header_end or header_end > LARGE then return true end
  redis.call('SET', bodies.key_of(id), body)
  redis.call('HSET', keys.large, id, size)
  redis.call('HSET', keys.jobs, id, string.sub(body, 1, header_end))
  return true
end
