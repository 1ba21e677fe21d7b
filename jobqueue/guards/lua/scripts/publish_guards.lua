-- Stores the guards' settings as a starting worker's code has them, so that a changed limit reaches
-- the jobs that are already parked.
--
-- request  app     names the code, whose earlier guards are retired if it no longer has them
--          guards  template -> {settings, spec}, with `spec` only for a guard with a fixed name

local call = require('base.call')
local frame = require('base.frame')
local guards = require('guards.guards')
local keys = require('base.keys')
local periods = require('guards.periods')
local records = require('base.records')
local review = require('guards.review')

local request = call.request

local function differs(published, guard)
  local settings = guard.settings
  if not published or not published.settings then return true end
  if table.concat(published.formerly or {}) ~= table.concat(guard.formerly or {}) then
    return true
  end
  for name, value in pairs(settings) do
    if published.settings[name] ~= value then return true end
  end
  -- Empty settings say that the app's classes disagree.
  return next(settings) == nil and next(published.settings) ~= nil
end

return frame.run(function()
  frame.even_when_full()
  local app_field, has_changed, templates = 'app:' .. request.app, false, {}
  local before = {}
  for _, template in ipairs(records.read(keys.guard_settings, app_field) or {}) do
    before[template] = records.read(keys.guard_settings, template) or {}
    if not request.guards[template] then
      local retired = {retired = call.now, formerly = before[template].formerly}
      records.write(keys.guard_settings, template, retired)
      guards.get(template) -- Its visit sets the timer by which it is forgotten.
      has_changed = true
    end
  end
  periods.hand_down(before, request.guards)
  for template, guard in pairs(request.guards) do
    templates[#templates + 1] = template
    if differs(records.read(keys.guard_settings, template), guard) then
      records.write(keys.guard_settings, template, guard)
      has_changed = true
    end
    local existing = guard.spec and guards.get(template)
    if existing then existing.used_at = call.now end
  end
  if has_changed or templates[1] then records.write(keys.guard_settings, app_field, templates) end
  if has_changed then review.start() end
  return 1
end)
