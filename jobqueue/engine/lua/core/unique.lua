-- Unique keys: one unfinished job per key. With debounce, the latest payload is the one to run.
--
-- The hash `unique` maps each key to the job that holds it. A debounced job that has started
-- keeps its payload. The next dispatch becomes its successor: that one takes the key, and waits in
-- the lane `unique:ID` until its predecessor has ended.
--
-- With `unique_until_started`, the next dispatch simply takes the key from a job that has started.
--
-- Each encryption key gives a unique key another form. A job holds all the forms that its producer
-- knew: the first is its `unique`, and the others are its `aliases`.

local call = require('base.call')
local jobs = require('core.jobs')
local keys = require('base.keys')

local LONGEST_DEBOUNCE = 5 -- times the debounce period

local unique = {}

local function forms_of(job)
  return {job.unique, unpack(job.aliases or {})}
end

local function holder_of(job)
  for _, form in ipairs(forms_of(job)) do
    local id = redis.call('HGET', keys.unique, form)
    if id then return id end
  end
end

local function hold(job)
  for _, form in ipairs(forms_of(job)) do redis.call('HSET', keys.unique, form, job.id) end
end

local function release(job)
  for _, form in ipairs(forms_of(job)) do
    if redis.call('HGET', keys.unique, form) == job.id then
      redis.call('HDEL', keys.unique, form)
    end
  end
end

local function store(job, body)
  redis.call('HSET', keys.jobs, job.id, body)
  hold(job)
end

-- No form may be left with a predecessor, or a later dispatch would give it a second successor.
local function inherit_forms(job, predecessor)
  local has = {}
  for _, form in ipairs(forms_of(job)) do has[form] = true end
  for _, form in ipairs(forms_of(predecessor)) do
    if not has[form] then job.aliases = {form, unpack(job.aliases or {})} end
  end
end

local function follow(predecessor, job, body, due)
  inherit_forms(job, predecessor)
  store(job, body)
  predecessor.successor, job.predecessor, job.due = job.id, predecessor.id, due
  jobs.save(predecessor)
  require('core.lanes').park(job, 'unique:' .. predecessor.id, 0)
end

local function postpone(job, due)
  if job.predecessor then
    job.due = math.max(job.due, due)
    return
  end
  if job.parked then return end
  local delayed = require('core.delayed')
  local alarm = job.alarm or tonumber(redis.call('ZSCORE', keys.delayed, job.id))
  if alarm and due > alarm then
    delayed.clear_alarm(job)
    delayed.set_alarm(job, due)
    if job.retry_for then job.expires = due + job.retry_for end
    if job.start_within then job.start_by = due + job.start_within end
  end
end

local function has_started(job)
  return job.has_run or redis.call('HEXISTS', keys.running, job.id) == 1
end

-- Returns whether the job has given up its key.
local function give_up_if_started(job)
  if not (job.unique and has_started(job)) then return false end
  release(job)
  job.unique, job.aliases = nil, nil
  jobs.save(job)
  return true
end

-- Stores a new unique job, or returns the id of the job that stands for it.
-- Its envelope's `options` may have `debounce`, a period, and `former_keys`, the forms that the key
-- had before encryption was turned on or the class was renamed. Those are looked up and never held.
function unique.dispatch(job, body, options, due)
  local period = options.debounce
  if period then
    due = math.max(due, call.after(period))
    job.debounce_until = due + period * (LONGEST_DEBOUNCE - 1)
  end
  local holder_id = holder_of(job)
  for _, form in ipairs(options.former_keys or {}) do
    holder_id = holder_id or redis.call('HGET', keys.unique, form)
  end
  if not holder_id or (job.unique_until_started and give_up_if_started(jobs.load(holder_id))) then
    store(job, body)
    require('core.moves').run_at(job, due)
    return nil
  end
  if not period then return holder_id end

  local earlier = jobs.load(holder_id)
  if has_started(earlier) then
    follow(earlier, job, body, due)
    return nil
  end
  redis.call('HSET', keys.jobs, holder_id, body)
  postpone(earlier, math.min(due, earlier.debounce_until or 0))
  jobs.save(earlier)
  return holder_id
end

-- For a failed job's new round. Returns whether its key, if it has one, was free.
function unique.retake(job)
  if not job.unique then return true end
  if holder_of(job) then return false end
  hold(job)
  return true
end

-- The job has ended. Its key goes to its successor, back to its predecessor, or is freed.
function unique.free(job)
  local successor = job.successor and jobs.load(job.successor)
  job.successor = nil
  release(job)
  -- If this one has failed, its retry needs no key.
  if job.unique_until_started then job.unique, job.aliases = nil, nil end
  if successor and successor.predecessor then
    require('core.lanes').unpark(successor)
    successor.predecessor = nil
    require('core.moves').run_at(successor, successor.due)
  elseif job.predecessor then
    hold(jobs.load(job.predecessor))
  end
end

return unique
