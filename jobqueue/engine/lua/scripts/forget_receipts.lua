-- Shortens the life of receipts that their senders are done with.
--
-- request  senders, remember  their names, and the seconds that are left to them

local call = require('base.call')
local frame = require('base.frame')
local once = require('base.once')

return frame.run(function()
  for _, sender in ipairs(call.request.senders) do
    once.expire(sender, call.request.remember * 1000)
  end
  return 1
end)
