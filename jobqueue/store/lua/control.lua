-- An operator's switches.
--
-- request  action  'pause' or 'resume' (name is a queue); 'open' or 'reset' (name is a breaker's
--                  lane); 'restart'; 'tend', which does overdue work that no worker is there for;
--                  or 'log', which only records `entry`
-- reply    JSON {found}
-- include: once claim

local actions = {}

function actions.pause(queue)
  redis.call('SADD', K.paused, queue)
  return true
end

function actions.resume(queue)
  redis.call('SREM', K.paused, queue)
  queues.signal(queue)
  return true
end

-- Workers announce the change and time the ramp, so idle ones have to hear of it.
local function switched()
  for _, queue in ipairs(redis.call('SMEMBERS', K.queues)) do queues.signal(queue) end
  return true
end

function actions.open(lane)
  local guard = guards.get(lane)
  if not guard then return false end
  breaker.open(guard, guard.spec.cooldown)
  guard.forced = true
  return switched()
end

-- Parked jobs come back through the ramp even now: a reset must not cause a stampede.
function actions.reset(lane)
  local guard = guards.get(lane)
  if not guard then return false end
  if guard.state == 'open' then breaker.recover(guard) end
  if guard.state == 'recovering' and lanes.length(lane) == 0 then guard.state = 'closed' end
  guard.outcomes = ''
  return switched()
end

function actions.restart()
  redis.call('HSET', K.meta, 'restart', stamp)
  return true
end

function actions.tend()
  claim.promote_due()
  return true
end

function actions.log()
  return true
end

run_even_when_full()
return once(function() return transition(function()
  local found = actions[request.action](request.name)
  if found and request.entry then activity.log('operator', request.entry) end
  return {found = found}
end) end)
