-- The pace at which a recovering breaker lets calls through. `rate` is in calls a second, and
-- `good` and `bad` count the outcomes since it was set.

local call = require('base.call')

local FIRST_RATE = 10
local STEP = 1000 -- Milliseconds between two changes of the pace.
local CAUTIOUS_GROWTH = 1.25 -- Replaces doubling once the service has shown a limit.
local FAILURES_TO_SLOW = 3

local ramp = {}

local function set_pace(guard, rate)
  guard.slowed = rate < guard.rate
  guard.rate, guard.step_at, guard.good, guard.bad = rate, call.now + STEP, 0, 0
end

-- Whether errors are at half the share that would open the breaker.
local function has_many_errors(guard)
  return guard.bad > 0 and guard.bad >= (guard.good + guard.bad) * guard.spec.failure_rate / 2
end

function ramp.is_strained(guard)
  return guard.slowed or has_many_errors(guard)
end

function ramp.start(guard)
  guard.rate, guard.growth, guard.tokens, guard.refilled = FIRST_RATE, 2, 0, call.now
  set_pace(guard, FIRST_RATE)
end

-- Takes a step if one is due. The pace grows only on the evidence of successes, and the ramp is
-- over when nothing waits for it.
function ramp.is_over(guard)
  if call.now < guard.step_at then return false end
  if has_many_errors(guard) then
    set_pace(guard, guard.rate)
  elseif guard.parked == 0 then
    return true
  elseif guard.good >= guard.rate / 4 then
    set_pace(guard, guard.rate * (guard.bad > 0 and CAUTIOUS_GROWTH or guard.growth))
  else
    guard.step_at, guard.slowed = call.now + STEP, false
  end
  return false
end

-- When a step could next change something, if one could without further calls.
function ramp.next_step(guard)
  if guard.parked == 0 or ramp.is_strained(guard) or guard.good >= guard.rate / 4 then
    return guard.step_at
  end
  return nil
end

-- Halves the pace, at most once a step, and returns whether it did. The breaker then judges the
-- new pace afresh, without the calls that are already under way.
function ramp.slow_down(guard)
  if guard.slowed or guard.rate == FIRST_RATE then return false end
  guard.growth, guard.outcomes, guard.judges_from = CAUTIOUS_GROWTH, '', call.now
  set_pace(guard, math.max(FIRST_RATE, guard.rate / 2))
  return true
end

function ramp.note_failure(guard)
  guard.bad = guard.bad + 1
  if guard.bad >= FAILURES_TO_SLOW and has_many_errors(guard) then ramp.slow_down(guard) end
end

return ramp
