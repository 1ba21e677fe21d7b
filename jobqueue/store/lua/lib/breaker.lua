-- CircuitBreaker: closed, then open (one probe at a time), then recovering (a ramp), then closed.
-- include: limits

local RAMP_START, RAMP_STEP = 10, 1000 -- calls a second; milliseconds between increases
local CAUTIOUS_GROWTH = 1.25 -- replaces doubling once the service has shown a limit
local RECENT, IDLE = 10000, 600000
-- A job that fails again after this many calls by others succeeded is broken in itself.
local PROOF = 3

local breaker = {}
kinds.breaker = breaker

function breaker.open(guard, cooldown)
  guard.state, guard.outcomes, guard.probing = 'open', '', nil
  guard.cooldown = math.min(cooldown, guard.spec.max_cooldown)
  guard.probe_at = now + guard.cooldown
  guard.round = (guard.round or 0) + 1
end

local function set_pace(guard, rate)
  guard.rate, guard.step_at, guard.good, guard.bad = rate, now + RAMP_STEP, 0, 0
end

function breaker.recover(guard)
  guard.state, guard.outcomes, guard.probing, guard.forced = 'recovering', '', nil, nil
  guard.growth, guard.tokens, guard.refilled = 2, 0, now
  set_pace(guard, RAMP_START)
end

-- The pace grows only on the evidence of successes, and the ramp ends when nothing waits.
local function step(guard)
  if guard.bad == 0 and guard.woken == 0 and lanes.length(guard.lane) == 0 then
    guard.state, guard.from_back = 'closed', nil
  elseif guard.good >= guard.rate / 2 then
    set_pace(guard, guard.rate * guard.growth)
  elseif guard.bad > 0 then
    set_pace(guard, guard.rate)
  else
    guard.step_at = now + RAMP_STEP
  end
end

function breaker.room(guard)
  if guard.state == 'recovering' and now >= guard.step_at then step(guard) end
  if guard.state == 'recovering' then return refill(guard, guard.rate / 1000, 1) end
  if guard.state ~= 'open' then return math.huge end
  if guard.forced or guard.probing then return 0 end
  if now < guard.probe_at then return 0, guard.probe_at end
  return 1
end

function breaker.take(guard, job)
  if guard.state == 'open' then guard.probing = job.id end
  if guard.state == 'recovering' then guard.tokens = guard.tokens - 1 end
  return guard.round
end

-- Notes an outcome, and returns whether recent ones are bad enough to open on.
local function observe(guard, mark)
  guard.outcomes = string.sub((guard.outcomes or '') .. mark, -guard.spec.window)
  local _, failures = string.gsub(guard.outcomes, 'x', '')
  return #guard.outcomes >= guard.spec.min_calls
    and failures >= #guard.outcomes * guard.spec.failure_rate
end

local function succeeded(guard, was_probe)
  guard.successes, guard.succeeded_at = (guard.successes or 0) + 1, now
  if was_probe then return breaker.recover(guard) end
  observe(guard, '.')
  if guard.state == 'recovering' then guard.good = guard.good + 1 end
end

local function failed(guard, job, was_probe)
  local successes = guard.successes or 0
  local unproven = job.successes_seen == successes and (job.proof or 0) == 0
  job.proof = (job.proof or 0) + math.max(0, successes - (job.successes_seen or successes))
  job.successes_seen = successes
  local broken = job.proof >= PROOF and now - (guard.succeeded_at or 0) < RECENT
  local ramping = guard.state == 'recovering'
  if broken and not was_probe and not (ramping and guard.rate > RAMP_START) then return false end

  -- Trying the other end of the lane next keeps a run of broken jobs from hiding healthy ones.
  if was_probe or ramping then guard.from_back = not guard.from_back or nil end
  if was_probe then
    breaker.open(guard, guard.cooldown * 2)
  elseif (not broken and observe(guard, 'x')) or (job.last_try and unproven) then
    breaker.open(guard, guard.spec.cooldown)
  elseif ramping then
    guard.bad = guard.bad + 1
    if guard.bad >= 3 and guard.bad >= (guard.good + guard.bad) * guard.spec.failure_rate / 2 then
      guard.growth = CAUTIOUS_GROWTH
      set_pace(guard, math.max(RAMP_START, guard.rate / 2))
    end
  end
  return guard.state == 'open' or ramping
end

-- Returns whether the failure is the service's, and so spends none of the job's tries.
function breaker.release(guard, job, verdict, round)
  local was_probe = guard.probing == job.id
  if was_probe then guard.probing = nil end
  -- A call that began before the breaker last opened says nothing about the present.
  if round ~= (guard.round or 0) then return verdict == 'failure' end
  if verdict == 'success' then return succeeded(guard, was_probe) end
  return verdict == 'failure' and failed(guard, job, was_probe)
end

function breaker.idle_at(guard)
  return (guard.state or 'closed') == 'closed' and guard.used_at + IDLE or nil
end
