-- What operators do to guards, through scripts/control.lua. A change wakes the workers, since it
-- is they who fire a breaker's events and act on every guard's timers.

local breaker = require('guards.kinds.breaker')
local call = require('base.call')
local guards = require('guards.guards')
local keys = require('base.keys')
local records = require('base.records')
local wakeups = require('base.wakeups')

local switches = {}

-- The breaker, even if no job has used it lately.
local function breaker_to_switch(id)
  local guard = guards.get(id, (records.read(keys.guard_settings, id) or {}).spec)
  if guard then wakeups.set_for_every_queue() end
  return guard
end

function switches.open(id)
  local guard = breaker_to_switch(id)
  if not guard then return false end
  breaker.open(guard, guard.spec.cooldown)
  guard.forced = true
  return true
end

-- Parked jobs come back through the ramp even now, so that a reset causes no stampede. It also
-- counts as a call that has succeeded, which lets last tries go.
function switches.reset(id)
  local guard = breaker_to_switch(id)
  if not guard then return false end
  if guard.state == 'open' then breaker.recover(guard) end
  if guard.state == 'recovering' and guard.parked == 0 then guard.state = 'closed' end
  guard.outcomes, guard.worked_at = '', call.now
  return true
end

-- Sets `request.limit` for a guard or a template, or without one goes back to the code's limit.
function switches.limit(id)
  if call.request.limit then
    records.write(keys.limits, id, call.request.limit)
  elseif redis.call('HDEL', keys.limits, id) == 0 then
    return false
  end
  local guard = guards.get(id)
  local may_be_template = not guard and string.find(id, '{', 1, true)
  if may_be_template then require('guards.review').start() end
  if may_be_template or (guard and guard.parked > 0) then wakeups.set_for_every_queue() end
  return true
end

return switches
