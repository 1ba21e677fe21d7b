-- RateLimit: a token bucket spaces the starts. guards.lua explains the functions.
--
-- A bucket alone would allow a burst on top of the limit. So with bursts, `starts` counts the last
-- period's starts in slices, and each slice counts until its latest start is a period old.

local bucket = require('guards.bucket')
local call = require('base.call')

local SLICES = 20

local rate = {}

function rate.room(guard)
  local spec, starts = guard.spec, guard.starts or {}
  local room, more_at = bucket.refill(guard, bucket.per_ms(spec), spec.burst)
  while starts[1] and starts[1].last + spec.period < call.now do table.remove(starts, 1) end
  if not starts[1] then return room, more_at end
  local left = math.ceil(spec.count)
  for _, slice in ipairs(starts) do left = left - slice.count end
  if left > room then return room, more_at end
  return left, starts[1].last + spec.period + 1
end

function rate.take(guard)
  guard.tokens = guard.tokens - 1
  if guard.spec.burst == 1 then return call.now end
  guard.starts = guard.starts or {}
  local slice = guard.starts[#guard.starts]
  if not slice or call.now - slice.first >= guard.spec.period / SLICES then
    slice = {first = call.now, count = 0}
    table.insert(guard.starts, slice)
  end
  slice.last, slice.count = call.now, slice.count + 1
  return call.now
end

function rate.release(guard, _, verdict, taken_at)
  if verdict ~= 'unstarted' or not guard.tokens then return end
  guard.tokens = guard.tokens + 1
  for _, slice in ipairs(guard.starts or {}) do
    if slice.first <= taken_at and taken_at <= slice.last then slice.count = slice.count - 1 end
  end
end

function rate.idle_at(guard)
  local spec = guard.spec
  bucket.refill(guard, bucket.per_ms(spec), spec.burst)
  local full_at = call.now + math.ceil((spec.burst - guard.tokens) / bucket.per_ms(spec))
  local latest = guard.starts and guard.starts[#guard.starts]
  if not latest then return full_at end
  return math.max(full_at, latest.last + spec.period + 1)
end

return rate
