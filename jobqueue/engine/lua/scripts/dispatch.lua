-- Stores new jobs and workflows. Its first write grows memory, so a full Redis refuses all of it.
--
-- request  queues     the names used
--          groups     see core/placing.lua; the jobs' bodies follow as arguments
--          large      optional: see core/bodies.lua
--          upload     optional: see workflows/upload.lua
--          not_after  optional: the time after which the call is refused
-- reply    JSON: the duplicates, as placing.place returns them

local call = require('base.call')
local frame = require('base.frame')
local placing = require('core.placing')
local queues = require('core.queues')

local request = call.request

return frame.once(function()
  if call.now > (request.not_after or math.huge) then
    return frame.reject('LATE', 'it came too late')
  end
  local upload = request.upload and require('workflows.upload')
  local rejection = upload and upload.check(request.upload, request.groups)
  rejection = rejection or (request.large and require('core.bodies').check_arrived())
  rejection = rejection or queues.register(request.queues)
  if rejection then return rejection end
  local duplicates = placing.place(request.groups, 2)
  if upload and not duplicates[request.upload.root] then
    duplicates[request.upload.root] = upload.note_part(request.upload)
  end
  return duplicates
end)
