-- Visits: how something that holds jobs back gets to let them go.
--
-- A guard, a workflow and a queue's delayed jobs each have a name, `kind:name`. Whatever changes
-- one of them touches that name. Before the call ends, the module that owns the kind visits it
-- once, saves it, and returns when it wants its next visit. That time goes in the sorted set
-- `timers`, and holders/timers.lua acts on it. Work that is too much for one call goes on the same
-- way, as in keyed/naming.lua.

local call = require('base.call')
local keys = require('base.keys')

local visits = {}

-- The function that visits a kind, and whether that kind has timers.
local function owner_of(kind)
  if kind == 'lines' then return require('ready.lines').save, false end
  if kind == 'call' then return require('gathering.verdicts').visit, false end
  if kind == 'parked' then return require('guards.parked').visit, true end
  if kind == 'delayed' then return require('core.deadlines').visit, true end
  if kind == 'flow' then return require('workflows.progress').visit, true end
  if kind == 'names' then return require('keyed.naming').visit, true end
  if kind == 'review' then return require('guards.review').visit, true end
  return require('guards.offers').visit, true
end

-- `touched` lists the names in order, and also has each as a key until its visit begins.
function visits.touch(name)
  local touched = call.memory.touched
  if not touched[name] then touched[name], touched[#touched + 1] = true, name end
end

-- A visit may touch more names, which are then visited in turn.
function visits.run()
  local touched, position = call.recall('touched'), 1
  if not touched then return end
  while touched[position] do
    local name = touched[position]
    touched[name] = nil
    local visit, has_timers = owner_of(string.match(name, '^%a+'))
    local again = visit(name)
    if again then
      redis.call('ZADD', keys.timers, math.ceil(again), name)
      call.timers_changed = true
    elseif has_timers then
      redis.call('ZREM', keys.timers, name)
    end
    position = position + 1
  end
  call.memory.touched = nil
end

return visits
