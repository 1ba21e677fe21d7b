-- Adds, changes and removes schedules.
--
-- request  changes  each is a `Change` of schedules/timetable.py. Their jobs follow as arguments,
--                   with '' for one that stays.
--          removed  names
--          version  optional: do nothing unless the schedules in code are still at this version
-- reply    1, or 0 if they were not

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local queues = require('core.queues')
local timetable = require('schedules.timetable')

local request = call.request

local function remove(name)
  local schedule = timetable.read(name)
  if schedule then timetable.remove(schedule) end
  redis.call('HDEL', keys.timetable_jobs, name)
end

-- A pause is not made up for. Otherwise a tick that is due still fires.
local function starts_over(schedule, fields)
  if schedule.paused and fields.paused == false then return true end
  local is_due = schedule.next <= call.now and not schedule.paused
  return fields.timing and not is_due
    and not timetable.is_same_timing(schedule.timing, fields.timing)
end

local function apply(change, job)
  if change.job_was and redis.call('HGET', keys.timetable_jobs, change.name) ~= change.job_was then
    return
  end
  local stored = timetable.read(change.name)
  local schedule = stored or change.if_new
  if not schedule then return end
  local due = redis.call('ZSCORE', keys['ticks:' .. schedule.owner], change.name) or nil
  if stored then timetable.remove(stored) end
  if starts_over(schedule, change.fields) then schedule.next, due = change.next, nil end
  for field, value in pairs(change.fields) do schedule[field] = value end
  if schedule.name ~= change.name then
    remove(change.name)
    remove(schedule.name)
    due = nil
  end
  timetable.save(schedule, due)
  if job ~= '' then redis.call('HSET', keys.timetable_jobs, schedule.name, job) end
end

-- Like a dispatch, a new job is refused by a full Redis and by a namespace with too many queues.
-- Redis judges by the first write, so this begins with one that needs memory.
local function admit(change)
  local rejection = queues.register({change.fields.queue})
  if not rejection then redis.call('SADD', keys.schedule_owners, '') end
  return rejection
end

return frame.run(function()
  local first = request.changes[1]
  local rejection = not request.version and first and first.if_new and admit(first)
  if rejection then return rejection end
  frame.even_when_full()
  if request.version then
    local version = tonumber(redis.call('HGET', keys.meta, 'schedules_version')) or 0
    if version ~= request.version then return 0 end
    redis.call('HSET', keys.meta, 'schedules_version', version + 1)
  end
  for _, name in ipairs(request.removed) do remove(name) end
  for i, change in ipairs(request.changes) do apply(change, call.arguments[i + 1]) end
  return 1
end)
