-- CircuitBreaker: closed, then open (one probe at a time), then recovering (a ramp), then closed.
-- It also decides whose fault a failure is. guards.lua explains a kind.
-- include: ramp

local WITNESSES = 3 -- so many successes show that the service worked
local STRIKES_IN_A_RAMP = 3
local RECENT, IDLE = 10000, 600000
local OLDEST, NEWEST = 0, 1

local breaker = {}
kinds.breaker = breaker

-- `spot` is where in the lane the next job comes from. It moves after each failure, so a run of
-- broken jobs cannot hide healthy ones.
local function look_elsewhere(guard)
  local anywhere = (now % 997 + 1) / 999
  guard.spot = guard.spot == OLDEST and NEWEST or guard.spot == NEWEST and anywhere or OLDEST
end

function breaker.open(guard, cooldown)
  if guard.state ~= 'open' then guard.spot = NEWEST end
  guard.state, guard.judges_from, guard.probing = 'open', now, nil
  guard.cooldown = math.min(cooldown, guard.spec.max_cooldown)
  guard.probe_at = now + guard.cooldown
end

function breaker.recover(guard)
  guard.state, guard.outcomes, guard.probing, guard.forced = 'recovering', '', nil, nil
  guard.spot = OLDEST
  ramp.start(guard)
end

function breaker.room(guard)
  if guard.state == 'recovering' and ramp.is_over(guard) then guard.state = 'closed' end
  if guard.state == 'recovering' then return refill(guard, guard.rate / 1000, 1) end
  if guard.state ~= 'open' then return math.huge end
  if guard.forced or guard.probing then return 0 end
  if now < guard.probe_at then return 0, guard.probe_at end
  return 1
end

function breaker.take(guard, job)
  if guard.state == 'open' then guard.probing = job.id end
  if guard.state == 'recovering' then guard.tokens = guard.tokens - 1 end
  guard.running = (guard.running or 0) + 1
  return now
end

-- Notes an outcome, and returns whether recent ones are bad enough to open on.
local function observe(guard, mark)
  guard.outcomes = string.sub((guard.outcomes or '') .. mark, -guard.spec.window)
  local _, failures = string.gsub(guard.outcomes, 'x', '')
  return #guard.outcomes >= guard.spec.min_calls
    and failures >= #guard.outcomes * guard.spec.failure_rate
end

-- `witnesses` holds when the latest successful calls began, in order.
local function succeeded(guard, job, began)
  local witnesses = guard.witnesses or {}
  table.insert(witnesses, began)
  table.sort(witnesses)
  if #witnesses > WITNESSES then table.remove(witnesses, 1) end
  guard.witnesses, guard.succeeded_at = witnesses, now
  if not job.setbacks then guard.newcomer_at = now end
  observe(guard, '.')
  if guard.state == 'recovering' then guard.good = guard.good + 1 end
end

-- A job gets a strike when it fails again although the service has worked for others in between.
-- Returns its strikes, or 0 if the service has not been seen to work lately; and whether
-- all that stood against it until now dates from an outage.
local function strike(guard, job)
  job.strikes = job.strikes or {}
  local record, witnesses = job.strikes[guard.lane] or {count = 0, since = now}, guard.witnesses
  local was_victim = record.count == 0 and record.since <= (guard.judges_from or 0)
  if witnesses and #witnesses == WITNESSES and witnesses[1] > record.since then
    record = {count = record.count + 1, since = now}
  end
  job.strikes[guard.lane] = record
  return now - (guard.succeeded_at or 0) < RECENT and record.count or 0, was_victim
end

-- A failure is the job's own if it has a strike and the latest word from other jobs is a success.
-- Only such a failure spends a last try, and none of them opens the breaker or slows the ramp.
local function failed(guard, job)
  local strikes, was_victim = strike(guard, job)
  local ramping = guard.state == 'recovering'
  if strikes == 0 and observe(guard, 'x') then
    if not (ramping and ramp.slow_down(guard)) then breaker.open(guard, guard.spec.cooldown) end
    return 0
  end
  local is_own = strikes > 0 and string.sub(guard.outcomes, -1) == '.'
  -- The victim of one outage may be the first to meet the next, so it runs once more.
  local is_sure = is_own and not was_victim
  if ramping and guard.rate > RAMP_START then
    -- The ramp itself may be the cause, unless jobs that have never failed are getting through.
    is_own = is_own and now - (guard.newcomer_at or 0) < RAMP_STEP
    is_sure = is_own and strikes >= STRIKES_IN_A_RAMP
  end
  local is_strain = ramping and not is_own
  if is_strain then
    look_elsewhere(guard)
    ramp.note_failure(guard)
  end
  if job.last_try and not is_sure then return guard.spec.cooldown end
  return is_strain and 0 or nil
end

local function probed(guard, job, verdict, began)
  if verdict == 'success' then
    breaker.recover(guard)
    return succeeded(guard, job, began)
  end
  look_elsewhere(guard)
  if not verdict then
    guard.probing, guard.probe_at = nil, now + guard.spec.cooldown
    return nil
  end
  strike(guard, job)
  breaker.open(guard, guard.cooldown * 2)
  return 0
end

function breaker.release(guard, job, verdict, began)
  guard.running = (guard.running or 1) - 1
  if guard.probing == job.id then return probed(guard, job, verdict, began) end
  -- A call that began before the breaker last opened or slowed says nothing about the present.
  local is_stale = began <= (guard.judges_from or 0)
  if verdict == 'success' and not is_stale then succeeded(guard, job, began) end
  if verdict ~= 'failure' then return nil end
  if not is_stale then return failed(guard, job) end
  strike(guard, job)
  return 0
end

function breaker.idle_at(guard)
  return not guard.forced and (guard.running or 0) == 0 and guard.used_at + IDLE or nil
end
