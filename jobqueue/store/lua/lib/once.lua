-- Makes an action safe to send twice. Each sender numbers its calls and has one in flight, so
-- its last reply is all that Redis has to remember.
-- include: base

local RECEIPT_SECONDS = 300

local function once(action)
  local receipt = redis.call('GET', K.receipt)
  if receipt then
    local call, reply = string.match(receipt, '^(%d+) (.*)')
    if tonumber(call) >= request.call then
      -- A write, so that a WAIT after this call covers the first one too.
      redis.call('EXPIRE', K.receipt, RECEIPT_SECONDS)
      return reply
    end
  end
  local result = action()
  if result.err then return result end
  local reply = cjson.encode(result)
  redis.call('SET', K.receipt, request.call .. ' ' .. reply, 'EX', RECEIPT_SECONDS)
  return reply
end
