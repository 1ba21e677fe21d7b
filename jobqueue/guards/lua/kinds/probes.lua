-- Breakers' `probe` functions. Only a worker whose code declares the breaker can call one, so the
-- breakers that are due for a call wait in `probes:TEMPLATE`, where such workers look.

local breaker = require('guards.kinds.breaker')
local call = require('base.call')
local guards = require('guards.guards')
local keys = require('base.keys')
local visits = require('base.visits')

local ANSWER_WITHIN = 15000 -- After this long with no answer, another worker calls the function.
local MOST_PER_CALL = 8

local probes = {}

-- A probe is wanted while the breaker is open, and while last tries wait for a call to succeed.
function probes.plan(guard, last_tries_wait)
  local key = keys['probes:' .. guard.spec.template]
  local due
  if guard.state == 'open' then
    if not guard.forced then due = guard.probe_at end
  elseif last_tries_wait then
    due = math.max(guard.probe_at or 0, (guard.tried_at or 0) + guard.spec.cooldown)
  end
  if due then
    redis.call('ZADD', key, due, guard.id)
    call.timers_changed = true
  else
    redis.call('ZREM', key, guard.id)
  end
end

-- Gives the caller the probes that are due, of the templates that it can call, each as
-- {guard, template, name}. Also returns when the next one is due.
function probes.hand_out(templates)
  local given, next_due = {}, math.huge
  for _, template in ipairs(templates) do
    local key = keys['probes:' .. template]
    local due = redis.call('ZRANGEBYSCORE', key, 0, call.now, 'LIMIT', 0, MOST_PER_CALL)
    for _, name in ipairs(due) do
      redis.call('ZREM', key, name)
      local guard = guards.get(name)
      if guard and guard.spec.probe then
        guard.probed_at, guard.probe_at = call.now, call.now + ANSWER_WITHIN
        given[#given + 1] = {name, template, guard.spec.name}
      end
    end
    visits.run() -- Plans each one's next call, in case no answer comes.
    local first = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')
    next_due = math.min(next_due, tonumber(first[2]) or math.huge)
  end
  return given, next_due
end

-- What a probe function has found.
function probes.answer(name, is_up)
  local guard = guards.get(name)
  local began = guard and guard.probed_at
  if not began then return end
  guard.probed_at = nil
  if guard.forced or began < (guard.judges_from or 0) then return end
  if not is_up then
    local cooldown = guard.spec.cooldown
    if guard.state == 'open' then cooldown = guard.cooldown * 2 end
    return breaker.open(guard, cooldown)
  end
  if guard.state == 'open' then breaker.recover(guard) end
  guard.worked_at, guard.probe_at = began, call.now + guard.spec.cooldown
end

return probes
