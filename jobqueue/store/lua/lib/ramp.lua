-- The pace at which a recovering breaker lets calls through. `rate` is in calls a second, and
-- `good` and `bad` count the outcomes since it was set.
-- include: limits tickets

local RAMP_START, RAMP_STEP = 10, 1000 -- calls a second; milliseconds between increases
local CAUTIOUS_GROWTH = 1.25 -- replaces doubling once the service has shown a limit

local ramp = {}

local function set_pace(guard, rate)
  guard.slowed = rate < guard.rate
  guard.rate, guard.step_at, guard.good, guard.bad = rate, now + RAMP_STEP, 0, 0
end

local function is_strained(guard)
  return guard.bad > 0 and guard.bad >= (guard.good + guard.bad) * guard.spec.failure_rate / 2
end

function ramp.start(guard)
  guard.rate, guard.growth, guard.tokens, guard.refilled = RAMP_START, 2, 0, now
  set_pace(guard, RAMP_START)
end

-- Takes a step if one is due. The pace grows only on the evidence of successes, and the ramp is
-- over when nothing waits for it.
function ramp.is_over(guard)
  if now < guard.step_at then return false end
  if is_strained(guard) then
    set_pace(guard, guard.rate)
  elseif tickets.open(guard) == 0 and lanes.length(guard.lane) == 0 then
    return true
  elseif guard.good >= guard.rate / 2 then
    set_pace(guard, guard.rate * (guard.bad > 0 and CAUTIOUS_GROWTH or guard.growth))
  else
    guard.step_at, guard.slowed = now + RAMP_STEP, false
  end
  return false
end

-- Halves the pace, at most once a step, and returns whether it did. The breaker then judges the
-- new pace afresh, without the calls that are already under way.
function ramp.slow_down(guard)
  if guard.slowed or guard.rate == RAMP_START then return false end
  guard.growth, guard.outcomes, guard.judges_from = CAUTIOUS_GROWTH, '', now
  set_pace(guard, math.max(RAMP_START, guard.rate / 2))
  return true
end

function ramp.note_failure(guard)
  guard.bad = guard.bad + 1
  if guard.bad >= 3 and is_strained(guard) then ramp.slow_down(guard) end
end
