-- Sets one field of a memo, and returns how many it has.
--
-- request  name, field, keep  `keep` is for the whole memo
-- body     the field's text

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')

return frame.run(function()
  local key = keys['memo:' .. call.request.name]
  redis.call('HSET', key, call.request.field, call.arguments[2])
  call.expire(key, call.request.keep)
  return redis.call('HLEN', key)
end)
