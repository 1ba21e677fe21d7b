-- What happens before and after every script's own work.

local call = require('base.call')
local keys = require('base.keys')

local RECEIPT_SECONDS = '300'

local frame = {}

-- The reply with which a script turns a call down. It must not have written anything yet.
function frame.reject(code, text)
  return redis.error_reply('JQ ' .. code .. ' ' .. text)
end

-- At `maxmemory` Redis judges a script by its first write. One that begins by removing runs to
-- its end, which lets workers and operators drain a full server.
function frame.even_when_full()
  redis.call('HDEL', keys.meta, '')
end

-- Checks the stored format, runs `action`, and finishes what that has set in motion.
function frame.run(action)
  local format = redis.call('HGET', keys.meta, 'format')
  if format and format ~= (call.request.format or '1') then
    return frame.reject('FORMAT', format)
  end
  local reply = action()
  -- A module that has put nothing in the call's memory has nothing to finish.
  if call.recall('touched') then require('base.visits').run() end
  if call.recall('signals') then require('base.signals').send() end
  local has_counted = call.recall('counter_changes') or call.recall('chart_outcomes')
  if has_counted then require('base.counters').save() end
  return reply
end

-- The same for an action that must take effect once, however often it is sent. Its reply is JSON.
--
-- A sender numbers its calls and has one in flight, so its last reply is all that Redis has to
-- remember. `request.sender` names it, and `request.remember` says for how many seconds.
function frame.once(action)
  local request = call.request
  local receipt_key = keys.receipt .. ':' .. request.sender
  local seconds = request.remember or RECEIPT_SECONDS
  -- A repeat is answered even if the format has changed since, or its sender would start over.
  local last_call, last_reply = string.match(redis.call('GET', receipt_key) or '', '^(%d+) (.*)')
  if last_call and tonumber(last_call) >= request.call then
    -- A write that changes nothing, so that a WAIT after this call covers the first one too.
    redis.call('PEXPIRE', receipt_key, redis.call('PTTL', receipt_key))
    return last_reply
  end
  return frame.run(function()
    local result = action()
    if result.err then return result end
    local reply = next(result) and cjson.encode(result) or '{}'
    redis.call('SET', receipt_key, string.format('%d %s', request.call, reply), 'EX', seconds)
    return reply
  end)
end

return frame
