-- The schedules' records, and when each is to be looked at next. `Schedule` in
-- schedules/timetable.py defines a record.
--
-- Each owner has a sorted set `ticks:OWNER`, so a worker never meets the schedules of another app.
-- Those without an owner are in `ticks:`.

local keys = require('base.keys')
local records = require('base.records')

local timetable = {}

function timetable.read(name)
  return records.read(keys.timetable, name)
end

-- `due` is for one that a worker has taken, and is later than its tick.
function timetable.save(schedule, due)
  due = schedule.paused and '+inf' or due or schedule.next
  records.write(keys.timetable, schedule.name, schedule)
  redis.call('ZADD', keys['ticks:' .. schedule.owner], due, schedule.name)
  redis.call('SADD', keys.schedule_owners, schedule.owner)
  if schedule.skipping_since and not schedule.paused then
    redis.call('ZADD', keys.skipping_schedules, schedule.skipping_since, schedule.name)
  end
end

-- Leaves its job, which the caller deletes or keeps.
function timetable.remove(schedule)
  local ticks = keys['ticks:' .. schedule.owner]
  redis.call('HDEL', keys.timetable, schedule.name)
  redis.call('ZREM', ticks, schedule.name)
  redis.call('ZREM', keys.skipping_schedules, schedule.name)
  if redis.call('EXISTS', ticks) == 0 then
    redis.call('SREM', keys.schedule_owners, schedule.owner)
  end
end

function timetable.is_same_timing(a, b)
  return a.seconds == b.seconds and a.expression == b.expression and a.zone == b.zone
end

return timetable
