-- A token bucket in a guard's record: `tokens`, and when they were last `refilled`.

local call = require('base.call')

local bucket = {
  -- It holds this many milliseconds of spare tokens, so that a late timer costs no throughput.
  SLACK = 20,
}

-- Returns its whole tokens, and when there will be one more unless it is full by then.
function bucket.refill(guard, per_ms, burst)
  local capacity = burst + per_ms * bucket.SLACK
  local elapsed = math.max(0, call.now - (guard.refilled or call.now))
  guard.tokens = math.min(capacity, (guard.tokens or burst) + elapsed * per_ms)
  guard.refilled = call.now
  local whole = math.max(0, math.floor(guard.tokens))
  if whole + 1 > capacity then return whole, nil end
  return whole, call.now + (whole + 1 - guard.tokens) / per_ms
end

-- The refill for a spec's `count` in each `period`. It is slower by as much as pays for the slack,
-- so that no period ever holds more than the count.
function bucket.per_ms(spec)
  return spec.count / (spec.period + bucket.SLACK)
end

return bucket
