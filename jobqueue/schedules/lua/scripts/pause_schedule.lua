-- Pauses or resumes a schedule. Sent twice, or for one that is gone, it does nothing.
--
-- request  kind, key
--          next  to resume: the first tick from now on

local call = require('base.call')
local frame = require('base.frame')
local timetable = require('schedules.timetable')

local request = call.request

return frame.run(function()
  frame.even_when_full()
  local record = timetable.read(request.kind, request.key)
  if not record then return 0 end
  if not request.next then
    record.paused = true
  elseif record.paused then
    record.paused, record.next = false, request.next
  end
  timetable.save(request.kind, request.key, record)
  return 1
end)
