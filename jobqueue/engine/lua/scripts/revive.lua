-- Gives failed jobs a new round of tries.
--
-- request  ids
--          named            an operator has asked for these very jobs, not for all that match
--          repeats          also take jobs whose effect may have taken place
--          before           optional: leave alone a job that has failed again since this time
--          start, interval  optional: when the first is due, and the milliseconds between them
--          edit             optional, for one job: its new envelope's `id` and `state`, and the
--                           `fields` that have changed. The new body is the second argument.
-- reply    JSON {revived, blocked}, with id -> an obstacle for each that stays failed

local activity = require('core.activity')
local bodies = require('core.bodies')
local call = require('base.call')
local frame = require('base.frame')
local jobs = require('core.jobs')
local keys = require('base.keys')
local records = require('base.records')
local reviving = require('core.reviving')

local request, edit = call.request, call.request.edit

-- Nothing is stored yet, since its new unique key may keep the job from being revived.
local function with_edited_keys(job)
  local edited = cjson.decode(cjson.encode(job))
  require('core.placing').set_keys(edited, edit.state)
  local old_key, new_key = job.unique and job.unique[1], edited.unique and edited.unique[1]
  if old_key and job.lock and new_key ~= old_key then
    edited.lock = new_key and 'unique:' .. new_key
  end
  return edited
end

local function store_edit(job, unedited)
  if unedited.unique then require('keyed.unique').release(unedited) end
  jobs.add_event(job, 'edited', edit.fields)
  bodies.replace(job, edit.id, 2)
end

-- The edit may have been checked only against a schema. If the class refuses it, no deploy is about
-- to change that, so the job fails again at once, as one that has long been unreadable.
local function allow_no_wait_for_a_reader(job)
  job.unreadable = {why = '', since = 1}
  jobs.save(job)
end

local function obstacle(job)
  local found = reviving.obstacle(job, request.named)
  if found or request.named or request.repeats then return found end
  local reason = records.read(keys.failed, job.id).reason
  return reason == 'outcome_unknown' and reason or nil
end

return frame.once(function()
  frame.even_when_full()
  local rejection = request.large and bodies.check_arrived()
  if rejection then return rejection end
  local revived, blocked = 0, {}
  for _, id in ipairs(request.ids) do
    local stored = jobs.load(id)
    if stored and stored.state == 'failed' and stored.since <= (request.before or math.huge) then
      local job = edit and with_edited_keys(stored) or stored
      blocked[id] = obstacle(job)
      if not blocked[id] then
        if edit then store_edit(job, stored) end
        local due = (request.start or call.now) + revived * (request.interval or 0)
        reviving.revive(job, math.floor(due))
        if edit then allow_no_wait_for_a_reader(job) end
        revived = revived + 1
        if #request.ids == 1 then activity.log_job('revived', job, {}) end
      end
    end
  end
  return {revived = revived, blocked = blocked}
end)
