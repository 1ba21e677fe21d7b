-- The schedules' records, and when each is to be looked at next.
--
-- There are two kinds, in keys of their own: `code` is what workers declare, and `stored` is what
-- `set_schedule` sets. For each kind:
--   timetable:KIND       hash        key -> record; see schedules/timetable.py
--   timetable_jobs:KIND  hash        key -> its jobs' envelopes, which no script reads
--   ticks:KIND           sorted set  key, by its next tick; +inf while it is paused

local keys = require('base.keys')
local records = require('base.records')

local timetable = {}

function timetable.read(kind, key)
  return records.read(keys['timetable:' .. kind], key)
end

function timetable.save(kind, key, record)
  records.write(keys['timetable:' .. kind], key, record)
  redis.call('ZADD', keys['ticks:' .. kind], record.paused and '+inf' or record.next, key)
end

function timetable.remove(kind, key)
  redis.call('HDEL', keys['timetable:' .. kind], key)
  redis.call('HDEL', keys['timetable_jobs:' .. kind], key)
  redis.call('ZREM', keys['ticks:' .. kind], key)
end

return timetable
