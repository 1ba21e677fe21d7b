-- Gives failed jobs a new round of tries.
--
-- request  ids
--          before           optional: leave alone a job that has failed again since this time
--          start, interval  optional: when the first is due, and the milliseconds between them
--          edit             optional, for one job: the `fields` that have changed and the keys
--                           that are made from the payload; its new body is the second argument
-- reply    JSON {revived, blocked}, with id -> 'unique' or 'workflow' for each that stays failed

local activity = require('core.activity')
local call = require('base.call')
local failures = require('core.failures')
local flows = require('workflows.flows')
local frame = require('base.frame')
local reviving = require('core.reviving')

local request = call.request

-- The edit is stored only if the job is revived, which its new unique key may prevent.
local function revive_edited(job, due)
  local edit = request.edit
  job.unique, job.aliases, job.tenant = edit.unique, edit.aliases, edit.tenant
  require('core.jobs').add_event(job, 'edited', edit.fields)
  if not reviving.revive(job, due) then return false end
  redis.call('HSET', require('base.keys').jobs, job.id, call.arguments[2])
  return true
end

return frame.once(function()
  frame.even_when_full()
  local revive = request.edit and revive_edited or reviving.revive
  local revived, blocked = 0, {}
  for _, job in ipairs(failures.load_all(request.ids, request.before)) do
    local due = math.floor((request.start or call.now) + revived * (request.interval or 0))
    if flows.is_stopped(job) then
      blocked[job.id] = 'workflow'
    elseif revive(job, due) then
      revived = revived + 1
      if #request.ids == 1 then activity.log_job('revived', job, {}) end
    else
      blocked[job.id] = 'unique'
    end
  end
  return {revived = revived, blocked = blocked}
end)
