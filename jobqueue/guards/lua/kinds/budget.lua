-- RetryBudget: first tries always pass, and earn retries. A token bucket adds the floor.
-- guards.lua explains the functions.

local bucket = require('guards.kinds.bucket')
local call = require('base.call')
local jobs = require('core.jobs')

local MEMORY = 10000 -- What first tries have earned fades over about this long.
local FIRST_TRY, EARNED_RETRY, FLOOR_RETRY = 0, 1, 2

local budget = {}

function budget.room(guard, job)
  local elapsed = math.max(0, call.now - (guard.refilled or call.now))
  guard.earned = (guard.earned or 0) * math.exp(-elapsed / MEMORY)
  if guard.earned < 1e-6 then guard.earned = 0 end
  local tokens, more_at = bucket.refill(guard, bucket.per_ms(guard.spec), 1)
  if not jobs.is_retry(job) then return math.huge end
  return tokens + math.floor(guard.earned), more_at
end

function budget.take(guard, job)
  if not jobs.is_retry(job) then
    guard.earned = guard.earned + guard.spec.ratio
    return FIRST_TRY
  end
  if guard.earned >= 1 then
    guard.earned = guard.earned - 1
    return EARNED_RETRY
  end
  guard.tokens = guard.tokens - 1
  return FLOOR_RETRY
end

function budget.release(guard, _, verdict, taken)
  if verdict ~= 'unstarted' or not guard.earned then return end
  if taken == FIRST_TRY then guard.earned = math.max(0, guard.earned - guard.spec.ratio) end
  if taken == EARNED_RETRY then guard.earned = guard.earned + 1 end
  if taken == FLOOR_RETRY then guard.tokens = guard.tokens + 1 end
end

function budget.idle_at(guard)
  return guard.used_at + MEMORY * 3
end

return budget
