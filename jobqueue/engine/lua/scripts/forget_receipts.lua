-- Shortens the life of receipts that their senders are done with.
--
-- request  senders, remember  their names, and the seconds that are left to them

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')

return frame.run(function()
  for _, sender in ipairs(call.request.senders) do
    redis.call('EXPIRE', keys['receipt:' .. sender], call.request.remember)
  end
  return 1
end)
