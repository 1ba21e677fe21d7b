-- Stores new jobs and workflows. Its first write grows memory, so a full Redis refuses all of it.
--
-- request  queues     the names used
--          groups     see core/placing.lua; the jobs' bodies follow as arguments
--          large      optional: see core/bodies.lua
--          encrypted  optional: true if no body is in the clear
--          upload     optional: see workflows/upload.lua
--          not_after  optional: the time after which the call is refused
-- reply    JSON: the duplicates, as placing.place returns them; and `clear for`, the milliseconds
--          for which jobs like these, in the clear in an encrypted namespace, are still taken;
--          and `first encrypted`, if this store is one of several and these are its first such jobs

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local placing = require('core.placing')
local queues = require('core.queues')

-- How long after a namespace's first encrypted job it still takes jobs in the clear.
local CLEAR_GRACE = 3600 * 1000

local request = call.request

return frame.once(function(encrypted_since)
  local clear_until = encrypted_since and not request.encrypted and encrypted_since + CLEAR_GRACE
  if clear_until and call.now >= clear_until then return frame.reject('CLEAR', 'no key') end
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
  if request.encrypted and not encrypted_since then
    redis.call('HSET', keys.meta, 'encrypted_since', call.now)
    duplicates['first encrypted'] = request.address and true
  end
  if clear_until then duplicates['clear for'] = clear_until - call.now end
  return duplicates
end)
