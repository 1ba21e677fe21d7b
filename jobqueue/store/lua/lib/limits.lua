-- The guards that count: Concurrency, RateLimit and RetryBudget. guards.lua explains a kind.
-- include: base

-- A bucket holds this many milliseconds of spare tokens, so a late timer costs no throughput.
local SLACK = 20
local SLICES = 20
-- First tries earn retries; what they earned fades over about this long.
local BUDGET_MEMORY = 10000

local kinds = {concurrency = {}, rate = {}, budget = {}}

-- Refills a token bucket. Returns its whole tokens, and when there will be one more.
local function refill(guard, per_ms, burst)
  local capacity = burst + per_ms * SLACK
  local elapsed = math.max(0, now - (guard.refilled or now))
  guard.tokens = math.min(capacity, (guard.tokens or burst) + elapsed * per_ms)
  guard.refilled = now
  local whole = math.floor(guard.tokens)
  return whole, whole + 1 <= capacity and now + (whole + 1 - guard.tokens) / per_ms or nil
end

function kinds.concurrency.room(guard)
  return guard.spec.limit - (guard.running or 0)
end

function kinds.concurrency.take(guard)
  guard.running = (guard.running or 0) + 1
end

function kinds.concurrency.release(guard)
  guard.running = (guard.running or 1) - 1
end

function kinds.concurrency.idle_at(guard)
  return (guard.running or 0) == 0 and now or nil
end

-- The slack is paid for by a slightly slower refill: no period ever holds more than the limit.
local function per_ms(spec)
  return spec.count / (spec.period + SLACK)
end

-- A bucket alone would allow a burst on top of the limit. So with bursts, `starts` holds the last
-- period's starts in slices, each counted until its latest start is a period old.
function kinds.rate.room(guard)
  local spec, starts = guard.spec, guard.starts or {}
  local room, more_at = refill(guard, per_ms(spec), spec.burst)
  while starts[1] and starts[1].last + spec.period < now do table.remove(starts, 1) end
  if not starts[1] then return room, more_at end
  local left = math.ceil(spec.count)
  for _, slice in ipairs(starts) do left = left - slice.count end
  if left > room then return room, more_at end
  return left, starts[1].last + spec.period + 1
end

function kinds.rate.take(guard)
  guard.tokens = guard.tokens - 1
  if guard.spec.burst == 1 then return end
  guard.starts = guard.starts or {}
  local slice = guard.starts[#guard.starts]
  if not slice or now - slice.first >= guard.spec.period / SLICES then
    slice = {first = now, count = 0}
    table.insert(guard.starts, slice)
  end
  slice.last, slice.count = now, slice.count + 1
end

function kinds.rate.idle_at(guard)
  local latest = guard.starts and guard.starts[#guard.starts]
  local full_at = now + math.ceil((guard.spec.burst - guard.tokens) / per_ms(guard.spec))
  return math.max(full_at, latest and latest.last + guard.spec.period + 1 or 0)
end

function kinds.budget.room(guard)
  local elapsed = math.max(0, now - (guard.refilled or now))
  guard.earned = (guard.earned or 0) * math.exp(-elapsed / BUDGET_MEMORY)
  if guard.earned < 1e-6 then guard.earned = 0 end
  local tokens, more_at = refill(guard, per_ms(guard.spec), 1)
  return tokens + math.floor(guard.earned), more_at
end

function kinds.budget.exempts(job)
  return not job.retried
end

function kinds.budget.take(guard, job)
  if not job.retried then
    guard.earned = guard.earned + guard.spec.ratio
  elseif guard.earned >= 1 then
    guard.earned = guard.earned - 1
  else
    guard.tokens = guard.tokens - 1
  end
end

function kinds.budget.idle_at(guard)
  return guard.used_at + BUDGET_MEMORY * 3
end
