-- RateLimit: a token bucket spaces the starts. guards.lua explains the functions.
--
-- A start takes one unit, or what the job's `costs` say for a limit that is `weighted`.
--
-- A bucket alone would allow a burst on top of the limit. So with bursts or costs, `starts` counts
-- the last period's units in slices, which add up to `used`. A slice counts until its latest start
-- is a period old.

local bucket = require('guards.kinds.bucket')
local call = require('base.call')
local guards = require('guards.guards')

local SLICES, WEIGHTED_SLICES = 20, 100

local rate = {}

-- Brings the guard up to date. Returns its limit, its refill and how many tokens it can hold.
local function refresh(guard)
  local limit, starts = guards.limit_of(guard), guard.starts
  -- A `burst` of 0 was left to its default.
  local burst = guard.spec.burst > 0 and guard.spec.burst or guard.spec.weighted and math.huge or 1
  burst = math.min(burst, math.ceil(limit.count))
  if guard.throttled_until then
    guard.refilled = math.min(call.now, guard.throttled_until)
    if call.now >= guard.throttled_until then guard.throttled_until = nil end
  end
  bucket.refill(guard, bucket.per_ms(limit), burst)
  while starts and starts[1] and starts[1].last + limit.period + bucket.SLACK <= call.now do
    guard.used = guard.used - table.remove(starts, 1).count
  end
  if starts and not starts[1] then guard.starts, guard.used = nil, nil end
  return limit, bucket.per_ms(limit), burst
end

-- When there is room for `units`, if `first` units are taken now. A job that costs more than the
-- bucket holds needs a full one, and leaves it in debt.
local function fits_at(guard, units, first, limit, per_ms, burst)
  local missing = math.min(units, burst + per_ms * bucket.SLACK) + first - guard.tokens
  local time = (guard.throttled_until or call.now) + math.max(0, missing) / per_ms
  if not guard.starts then return time end
  local excess = guard.used + units + first - math.ceil(limit.count)
  for _, slice in ipairs(guard.starts) do
    if excess <= 0 then break end
    excess, time = excess - slice.count, math.max(time, slice.last + limit.period + bucket.SLACK)
  end
  return time
end

-- A job that `passes` another, {costs, starts_at}, gets only room that the other will not need.
function rate.room(guard, job)
  local limit, per_ms, burst = refresh(guard)
  if guards.is_too_small(guard, job) then return 1 end -- It is let out, in order to fail.
  local units, passed = guards.units(guard, job), job.passes
  local time = fits_at(guard, units, 0, limit, per_ms, burst)
  if time > call.now then return 0, time end
  if passed then
    local both_fit_at = fits_at(guard, guards.units(guard, passed), units, limit, per_ms, burst)
    return both_fit_at <= passed.starts_at and 1 or 0
  end
  if units == 0 then return math.huge end
  local left = guard.starts and math.ceil(limit.count) - guard.used or math.huge
  local room = math.max(1, math.floor(math.min(guard.tokens, left) / units))
  local more_at = fits_at(guard, (room + 1) * units, 0, limit, per_ms, burst)
  return room, more_at > call.now and more_at or nil
end

local function is_over(slice, guard)
  local slices = guard.spec.weighted and WEIGHTED_SLICES or SLICES
  return call.now - slice.first >= guards.limit_of(guard).period / slices
end

local function charge(guard, units)
  guard.tokens = guard.tokens - units
  if guard.spec.burst <= 1 and not guard.spec.weighted then return end
  guard.starts = guard.starts or {}
  local slice = guard.starts[#guard.starts]
  if not slice or (slice.last < call.now and is_over(slice, guard)) then
    slice = {first = call.now, count = 0}
    table.insert(guard.starts, slice)
  end
  slice.last, slice.count, guard.used = call.now, slice.count + units, (guard.used or 0) + units
end

function rate.owe(guard, units)
  refresh(guard)
  charge(guard, units)
end

-- Units of an earlier period are of no use to this one.
function rate.refund(guard, units, taken_at)
  if taken_at + refresh(guard).period < call.now then return end
  if not guard.throttled_until then guard.tokens = guard.tokens + units end
  for _, slice in ipairs(guard.starts or {}) do
    if slice.first <= taken_at and taken_at <= slice.last then
      slice.count, guard.used = slice.count - units, guard.used - units
    end
  end
end

-- Nothing starts for `wait`. Then there are tokens for this one job at most, and so no burst.
function rate.throttle(guard, job, wait)
  local _, per_ms = refresh(guard)
  local longer_by = math.max(0, call.after(wait) - (guard.throttled_until or call.now))
  guard.tokens = math.min(guards.units(guard, job), guard.tokens + longer_by * per_ms)
  guard.throttled_until = (guard.throttled_until or call.now) + longer_by
end

function rate.take(guard, job)
  charge(guard, guards.units(guard, job))
  return call.now
end

function rate.release(guard, job, verdict, taken_at)
  if verdict == 'unstarted' then rate.refund(guard, guards.units(guard, job), taken_at) end
end

function rate.idle_at(guard)
  local limit, per_ms, burst = refresh(guard)
  local full_at = (guard.throttled_until or call.now) + math.max(0, burst - guard.tokens) / per_ms
  local latest = guard.starts and guard.starts[#guard.starts]
  return math.max(math.ceil(full_at), latest and latest.last + limit.period + bucket.SLACK or 0)
end

return rate
