-- Doing something once, by name. A receipt, `receipt:NAME`, holds a number and the answer that was
-- given under it. Whoever comes again with that name, and no higher number, gets that answer.
--
-- The name is a sender's, who numbers its calls; an outbox row's; or one that was given to a job or
-- a workflow, such as an idempotency key.

local call = require('base.call')
local keys = require('base.keys')

local once = {}

local function key_of(name)
  return keys.receipt .. ':' .. name
end

-- The earlier answer, or nil if this is the first time.
function once.recall(name, number)
  local receipt = redis.call('GET', key_of(name))
  local last_number, answer = string.match(receipt or '', '^(%d+) (.*)')
  if not last_number or tonumber(last_number) < number then return nil end
  return answer
end

-- Without `lasts`, the receipt stays until `once.expire`.
function once.remember(name, number, answer, lasts)
  local receipt = string.format('%d %s', number, answer)
  if not lasts then return redis.call('SET', key_of(name), receipt) end
  redis.call('SET', key_of(name), receipt, 'PXAT', call.digits(call.now + lasts))
end

function once.expire(name, after)
  call.expire(key_of(name), after)
end

-- Writes the receipt as it is, so that a wait for replicas after this call covers the first too.
function once.repeat_write(name)
  redis.call('SET', key_of(name), redis.call('GET', key_of(name)), 'KEEPTTL')
end

return once
