-- What happens before and after every script's own work.

local call = require('base.call')
local keys = require('base.keys')

local RECEIPT_SECONDS = 300

local frame = {FORMAT = '2'}

-- The reply with which a script turns a call down. It must not have written anything yet.
function frame.reject(code, text)
  return redis.error_reply('JQ ' .. code .. ' ' .. text)
end

-- At `maxmemory` Redis judges a script by its first write. One that begins by removing runs to
-- its end, which lets workers and operators drain a full server.
function frame.even_when_full()
  redis.call('HDEL', keys.meta, '')
end

-- Checks the stored format, runs `action`, and finishes what that has set in motion. A dispatch
-- needs the time of the first encrypted job, which `action` is given to spare it a second read.
function frame.run(action)
  local meta = redis.call('HMGET', keys.meta, 'format', 'encrypted_since')
  local format, encrypted_since = meta[1], meta[2]
  if format and format ~= (call.request.format or frame.FORMAT) then
    return frame.reject('FORMAT', format)
  end
  local reply = action(encrypted_since)
  -- A module that has put nothing in the call's memory has nothing to finish.
  if call.recall('touched') then require('base.visits').run() end
  if call.recall('wakeups') then require('base.wakeups').send() end
  if call.recall('counter_changes') then require('base.counters').save() end
  return reply
end

-- The same for an action that must take effect once, however often it is sent. Its reply is JSON.
--
-- A sender numbers its calls and has one in flight, so its last reply is all that Redis has to
-- remember. `request.sender` names it, and `request.remember` says for how many seconds.
function frame.once(action)
  local once, request = require('base.once'), call.request
  -- A repeat is answered even if the format has changed since, or its sender would start over.
  local earlier_reply = once.recall(request.sender, request.call)
  if earlier_reply then
    frame.even_when_full()
    once.repeat_write(request.sender)
    return earlier_reply
  end
  return frame.run(function(encrypted_since)
    local result = action(encrypted_since)
    if result.err then return result end
    local reply = next(result) and cjson.encode(result) or '{}'
    once.remember(request.sender, request.call, reply, (request.remember or RECEIPT_SECONDS) * 1000)
    return reply
  end)
end

return frame
