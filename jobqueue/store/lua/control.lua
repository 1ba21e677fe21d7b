-- An operator's switches.
--
-- request  action  'pause', 'resume' or 'remove' (name is a queue); 'open' or 'reset' (name is a
--                  breaker's lane); 'restart'; or 'log', which only records `entry`
-- reply    JSON {done}
-- include: once transition endings

local STATES = {delayed = true, waiting = true, running = true, failed = true}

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

-- Only a queue that has no job in any state.
function actions.remove(queue)
  if redis.call('EXISTS', queues.key(queue)) == 1 then return false end
  local counters = {}
  for _, field in ipairs(redis.call('HKEYS', K.counts)) do
    local name, what = string.match(field, '(%S+) (%S+)')
    if name == queue then
      if STATES[what] and redis.call('HGET', K.counts, field) ~= '0' then return false end
      counters[#counters + 1] = field
    end
  end
  if counters[1] then redis.call('HDEL', K.counts, unpack(counters)) end
  queues.unregister(queue)
  return true
end

-- Workers fire the event and time the ramp, so idle ones have to hear of it.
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

function actions.log()
  return true
end

run_even_when_full()
return once(function() return transition(function()
  local done = actions[request.action](request.name)
  if done and request.entry then activity.log('operator', request.entry) end
  return {done = done}
end) end)
