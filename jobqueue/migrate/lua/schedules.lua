-- Schedules.
--
-- 0.2.0 kept those in code apart from the stored ones, and one in code could have several jobs,
-- each with a name. 0.1.0 had only the timing of each, in the hash `schedules`, without the job.

local keys = require('base.keys')
local records = require('base.records')
local timetable = require('schedules.timetable')

local ID_LENGTH = 14
local SECONDS_IN = {ms = 0.001, s = 1, m = 60, h = 3600, d = 86400}

local schedules = {}

local function new_schedule(name, old)
  return {
    id = string.sub(redis.sha1hex(name .. old.next), 1, ID_LENGTH), name = name, job = old.job,
    queue = old.queue, timing = old.timing, next = old.next, paused = old.paused, owner = '',
  }
end

-- `position` counts from 0.
local function save(schedule, old, position, job)
  local skipped_at = old.skipped[tostring(position)]
  schedule.last = old.last[tostring(position)]
  timetable.save(schedule)
  if job then redis.call('HSET', keys.timetable_jobs, schedule.name, cjson.encode(job)) end
  if not skipped_at then return end
  records.write(keys.tick_outcomes, schedule.name,
    {skipped = 1, skipped_at = skipped_at, skipped_because = 'unfinished'})
end

local function owned(schedule, app)
  schedule.owner, schedule.fingerprint = app ~= '' and app or '-', schedule.name
  return schedule
end

function schedules.in_code(key, stored)
  local old = cjson.decode(stored)
  local jobs = records.read(keys['timetable_jobs:code'], key) or {}
  for i, name in ipairs(old.names) do
    -- Two apps may have declared the very same job.
    if not timetable.read(name) then
      local schedule = owned(new_schedule(name, old), old.app)
      if name == key then schedule.fingerprint = nil end -- Its name was given, and not derived.
      save(schedule, old, i - 1, jobs[i])
    end
  end
end

-- Names are now shared with the schedules in code, which keep theirs.
function schedules.stored(name, stored)
  local old, jobs = cjson.decode(stored), records.read(keys['timetable_jobs:stored'], name) or {}
  while timetable.read(name) do name = name .. ' (stored)' end
  local schedule = new_schedule(name, old)
  schedule.is_queue_chosen = true
  save(schedule, old, 0, jobs[1])
end

-- `when` is as in "every 1h30m" or "30 2 * * * Europe/Berlin".
local function timing_in(when)
  if not string.find(when, '^every ') then
    local expression, zone = string.match(when, '^(.*) (.*)')
    return {expression = expression, zone = zone}
  end
  local seconds = 0
  for count, unit in string.gmatch(when, '([%d.]+)(%a+)') do
    seconds = seconds + count * SECONDS_IN[unit]
  end
  return {seconds = seconds}
end

-- The first worker that declares it adds the job. One with a `key` has a record of 0.2.0 too.
function schedules.without_job(name, stored)
  local old = cjson.decode(stored)
  if old.key or timetable.read(name) then return end
  old.timing = timing_in(old.when)
  local schedule = owned(new_schedule(name, old), old.app)
  schedule.last = old.last
  timetable.save(schedule)
end

return schedules
