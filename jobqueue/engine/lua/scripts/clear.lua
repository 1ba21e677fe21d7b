-- Deletes ready jobs from the front of a queue's plain list, or of one of its lines.
--
-- request  queue, most
--          line    optional: the line's name
--          before  only jobs that were ready by this time
-- reply    JSON {deleted, is_done}

local call = require('base.call')
local frame = require('base.frame')
local lines = require('ready.lines')
local upkeep = require('ready.upkeep')

local request = call.request

return frame.once(function()
  frame.even_when_full()
  local line = request.line and lines.get(request.line)
  if request.line and not line then return {deleted = 0, is_done = true} end
  local deleted, is_done = upkeep.clear(request.queue, line, request.most, request.before)
  return {deleted = deleted, is_done = is_done}
end)
