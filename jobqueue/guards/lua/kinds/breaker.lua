-- CircuitBreaker. It saves jobs by not running them; every run that fails spends a try.
--
-- 1. Closed, it notes each outcome, and opens when too many of the recent ones are failures.
-- 2. Open, it lets one probe out after each cooldown: the app's `probe` function if there is one
--    (probes.lua), and else a job with tries to spare.
-- 3. After a good probe it is recovering, and lets jobs through at a growing pace (ramp.lua).
-- 4. In any state, a job that has failed here keeps its last try until the service is seen to work:
--    a call that began no earlier than that job's has succeeded, and no recovery meets errors.
-- 5. If there is no `probe` function and nothing has been tried for `patience`, one last try goes
--    out. So a job that is simply broken fails in the end.
--
-- Its record has, as well:
--   state      'open', 'recovering', or for a closed one 'closed' or nothing
--   outcomes   the window of recent calls: '.' for a success and 'x' for a failure
--   probe_at   when the next probe may go, and `probing` the id of a job that is out as one
--   worked_at  when the latest good call began
--   tried_at   when a call last failed, or a last try went out
--   forced     an operator holds it open

local bucket = require('guards.kinds.bucket')
local call = require('base.call')
local ramp = require('guards.kinds.ramp')

local IDLE_AFTER = 600000
local DEFAULT_PATIENCE = 600000

local breaker = {}

-- `judges_from` is when it last opened or slowed. Calls that began earlier do not count.
-- After each failure `takes_newest` switches the end of the line from which the next job comes, so
-- that a run of broken jobs cannot hide the healthy ones behind it.
function breaker.open(guard, cooldown)
  guard.takes_newest = guard.state ~= 'open' or not guard.takes_newest
  guard.state, guard.judges_from, guard.probing, guard.worked_at = 'open', call.now, nil, nil
  guard.cooldown = math.min(cooldown, guard.spec.max_cooldown)
  guard.probe_at = call.now + guard.cooldown
end

function breaker.recover(guard)
  guard.state, guard.outcomes, guard.probing, guard.forced = 'recovering', '', nil, nil
  guard.takes_newest = false
  ramp.start(guard)
end

-- A job may spend its last try if its failed call began no later than the time that this returns,
-- since the service has worked after that. A job that has not failed counts as having failed at 0,
-- and -1 holds back even those.
local function cleared_up_to(guard)
  if guard.state == 'open' then return -1 end
  if guard.state == 'recovering' and ramp.is_strained(guard) then return -1 end
  return guard.worked_at or 0
end

local function patience_of(guard)
  return guard.spec.patience or DEFAULT_PATIENCE
end

local function patience_ends(guard)
  if guard.spec.probe then return math.huge end
  return math.max(guard.tried_at or 0, guard.judges_from or 0) + patience_of(guard)
end

-- Which last tries may go: those whose failed call began by a time, and at most how many. Also
-- returns when that changes by itself.
function breaker.last_tries(guard)
  if call.now >= patience_ends(guard) then return call.now, 1, math.huge end
  return cleared_up_to(guard), math.huge, patience_ends(guard)
end

-- When the job's last try goes out if nothing shows sooner that the service works. Nil if it is
-- not held back for that, and infinite if only the `probe` function can release it.
function breaker.last_try_at(guard, job)
  local is_kept = job.tries_left == 1 and (job.failed_call_at or 0) > cleared_up_to(guard)
  return is_kept and patience_ends(guard) or nil
end

local function advance_ramp(guard)
  if guard.state == 'recovering' and ramp.is_over(guard) then guard.state = 'closed' end
end

local function room_by_state(guard)
  advance_ramp(guard)
  if guard.state == 'recovering' then return bucket.refill(guard, guard.rate / 1000, 1) end
  if guard.state ~= 'open' then return math.huge end
  if guard.forced or guard.probing or guard.spec.probe then return 0 end
  if call.now < guard.probe_at then return 0, guard.probe_at end
  return 1
end

function breaker.room(guard, job)
  local room, more_at = room_by_state(guard)
  if not breaker.last_try_at(guard, job) then return room, more_at end
  -- The job may have failed behind a breaker of another name, or in another partition.
  guard.tried_at = math.max(guard.tried_at or 0, job.failed_call_at or 0)
  if call.now >= patience_ends(guard) then return math.min(room, 1), more_at end
  return 0, patience_ends(guard)
end

function breaker.take(guard, job)
  if breaker.last_try_at(guard, job) then guard.tried_at = call.now end
  if guard.state == 'open' then guard.probing = job.id end
  -- A job that has failed before has less to spare, so such jobs go at half the ramp's pace.
  if guard.state == 'recovering' then
    guard.tokens = guard.tokens - (job.failed_call_at and 2 or 1)
  end
  guard.running = (guard.running or 0) + 1
  return call.now
end

local function observe(guard, outcome)
  guard.outcomes = string.sub((guard.outcomes or '') .. outcome, -guard.spec.window)
end

local function has_too_many_failures(guard)
  local _, failures = string.gsub(guard.outcomes, 'x', '')
  local calls = #guard.outcomes
  return calls >= guard.spec.min_calls and failures >= calls * guard.spec.failure_rate
end

local function note_success(guard, began)
  guard.worked_at = math.max(guard.worked_at or 0, began)
  observe(guard, '.')
  if guard.state == 'recovering' then guard.good = guard.good + 1 end
end

local function note_failure(guard)
  observe(guard, 'x')
  local is_recovering = guard.state == 'recovering'
  if is_recovering then guard.takes_newest = not guard.takes_newest end
  if has_too_many_failures(guard) then
    local has_slowed = is_recovering and ramp.slow_down(guard)
    if not has_slowed then breaker.open(guard, guard.spec.cooldown) end
  elseif is_recovering then
    ramp.note_failure(guard)
  end
end

local function end_probe(guard, verdict, began)
  guard.probing = nil
  if verdict == 'success' then
    breaker.recover(guard)
    note_success(guard, began)
  elseif verdict == 'failure' then
    breaker.open(guard, guard.cooldown * 2)
  elseif verdict ~= 'unstarted' then
    guard.probe_at, guard.takes_newest = call.now + guard.spec.cooldown, not guard.takes_newest
  end
end

function breaker.release(guard, job, verdict, began)
  guard.running = math.max(0, (guard.running or 0) - 1)
  if verdict == 'failure' then
    job.failed_call_at, guard.tried_at = began, call.now
    -- A failed last try may be a broken job, and does not hold back the others that were cleared.
    if job.tries_left ~= 1 then guard.worked_at = nil end
  end
  if guard.probing == job.id then return end_probe(guard, verdict, began) end
  if guard.state == 'open' or began <= (guard.judges_from or 0) then return end
  if verdict == 'success' then note_success(guard, began) end
  if verdict == 'failure' then note_failure(guard) end
  if verdict == 'unstarted' and guard.state == 'recovering' then guard.tokens = guard.tokens + 1 end
end

-- At each visit. Returns when the ramp's next step is due.
function breaker.tend(guard, last_tries_wait)
  advance_ramp(guard)
  if guard.spec.probe then require('guards.kinds.probes').plan(guard, last_tries_wait) end
  if guard.state ~= 'recovering' then return math.huge end
  return ramp.next_step(guard) or math.huge
end

function breaker.idle_at(guard)
  if guard.forced or (guard.running or 0) > 0 then return nil end
  -- A job that has failed may still be in its backoff, and its last try has to wait here.
  return math.max(guard.used_at + IDLE_AFTER, (guard.tried_at or 0) + patience_of(guard))
end

return breaker
