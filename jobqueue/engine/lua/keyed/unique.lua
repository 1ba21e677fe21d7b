-- Unique keys: a dispatch adds no job while an earlier one can stand for it. With debounce, that
-- one takes the later payload.
--
-- The hash `unique` maps each key to the job of its latest dispatch. When that job cannot stand for
-- the next, as when it is being cancelled, or is debounced and has started, a new job takes the
-- key. The two have the same lock, so the new one waits for the old; see locks.lua. Only with
-- `unique_until_started` is there no lock.
--
-- A debounced job keeps its key even when it has failed. So one without it has been superseded.
--
-- Each encryption key, and each former name of its class, gives a unique key another form. A job's
-- `unique` lists all that it holds.

local bodies = require('core.bodies')
local call = require('base.call')
local deadlines = require('core.deadlines')
local jobs = require('core.jobs')
local keys = require('base.keys')
local moves = require('core.moves')
local waits = require('core.waits')

local LONGEST_DEBOUNCE = 5 -- times the debounce period

local unique = {}

local function holder_of(forms)
  for _, id in ipairs(redis.call('HMGET', keys.unique, unpack(forms))) do
    if id then return jobs.load(id) end
  end
  return nil
end

function unique.hold(job)
  for _, form in ipairs(job.unique) do redis.call('HSET', keys.unique, form, job.id) end
end

function unique.release(job)
  for i, id in ipairs(redis.call('HMGET', keys.unique, unpack(job.unique))) do
    if id == job.id then redis.call('HDEL', keys.unique, job.unique[i]) end
  end
end

-- The lock that earlier jobs of this key use, which may be named after another of its forms.
local function lock_for(forms, earlier)
  if earlier and earlier.lock then return earlier.lock end
  for i = 2, #forms do
    local lock = 'unique:' .. forms[i]
    if redis.call('HEXISTS', keys.locks, lock) == 1 then return lock end
  end
  return 'unique:' .. forms[1]
end

local function can_stand_for(earlier, job)
  if earlier.state == 'failed' or jobs.is_too_late(earlier) then return false end
  -- One that moves here from another store has its own ref and past, and runs after the earlier.
  if job.moves and not job.debounce_until then return false end
  local has_started = earlier.has_run or earlier.state == 'running'
  return not (has_started and (job.debounce_until or job.unique_until_started))
end

local function take_over(job, earlier)
  unique.release(earlier)
  if jobs.is_too_late(earlier) and earlier.state ~= 'running' and earlier.state ~= 'failed' then
    waits.leave(earlier)
    require('core.failures').expire(earlier)
  end
  unique.hold(job)
end

-- Puts off a debounced job that has not started. One that is past its quiet period keeps its place
-- in line, unless the new dispatch has a time of its own.
local function postpone(job, due, not_before)
  due = math.max(math.min(due, job.debounce_until or 0), not_before)
  if job.due then
    job.due = math.max(job.due, due)
  elseif (job.state == 'delayed' and due > job.timer) or
      (job.state ~= 'delayed' and not_before > call.now) then
    waits.leave(job)
    job.retry_until, job.turn = nil, nil
    moves.run_at(job, due)
  end
end

-- The earlier job expires no sooner than it would have, nor than the one that it stands for.
local function extend_expiry(earlier, job, due)
  if not earlier.start_within then return end
  due = math.max(due, earlier.due or 0)
  -- While it waits for its lock it has no `start_by` yet.
  local start_by = earlier.start_by or (earlier.due or 0) + earlier.start_within
  earlier.start_within = job.start_within
  earlier.start_by = job.start_within and math.max(start_by, due + job.start_within)
  if earlier.state ~= 'waiting' then return end
  deadlines.clear_timer(earlier)
  if deadlines.of(earlier) < math.huge then deadlines.set_timer(earlier, deadlines.of(earlier)) end
end

-- Stores a new unique job, whose body is the argument `position`, or returns the job that stands
-- for it. Its envelope's `options` may have `debounce`, a period, and `former_keys`, further forms
-- under which an earlier job may hold the key, as without encryption. Those are only looked up.
function unique.dispatch(job, position, options, not_before)
  local due, period = not_before, options.debounce
  if period then
    due = math.max(due, call.after(period))
    job.debounce_until = due + period * (LONGEST_DEBOUNCE - 1)
  end
  local forms = {unpack(job.unique)}
  for _, form in ipairs(options.former_keys or {}) do table.insert(forms, form) end
  local earlier = holder_of(forms)

  if earlier and can_stand_for(earlier, job) then
    extend_expiry(earlier, job, due)
    -- A tick that expires is only skipped. Someone's dispatch has to fail, so that it is seen.
    if earlier.start_within and not job.schedule then earlier.schedule = nil end
    if period then
      bodies.replace(earlier, job.id, position)
      earlier.costs = nil -- If it waits at a limit, its worker will ask again for the new payload.
      postpone(earlier, due, not_before)
    end
    jobs.save(earlier)
    return earlier
  end
  bodies.store({job.id}, position)
  if not job.unique_until_started then job.lock = lock_for(forms, earlier) end
  if earlier then take_over(job, earlier) else unique.hold(job) end
  moves.start_round(job, due)
  return nil
end

-- What keeps a failed job from a new round: 'superseded', 'unique', or nil. Only an operator who
-- `has_named_it` can bring back an old payload.
function unique.obstacle(job, has_named_it)
  if job.unique_until_started and not job.debounce_until then return nil end
  local holder = holder_of(job.unique)
  if holder and holder.id == job.id then return nil end
  if job.debounce_until and not has_named_it then return 'superseded' end
  if holder and holder.state ~= 'failed' then return 'unique' end
  return nil
end

return unique
