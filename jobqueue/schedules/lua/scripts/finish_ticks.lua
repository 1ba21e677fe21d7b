-- Moves schedules on to their next ticks, once their jobs are stored. A tick counts once, however
-- many workers report it.
--
-- request  ticks  each {name, timing, due, next, skipped}. `skipped` says why no job was stored.
--                 A run by hand has no `next`, and leaves the schedule's next tick alone.

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local outcomes = require('schedules.outcomes')
local timetable = require('schedules.timetable')

-- If the timing has changed meanwhile, `tick.next` is wrong. The tick is then taken again, and its
-- job is not stored twice.
local function is_current(tick, schedule)
  return schedule.next == tick.due and timetable.is_same_timing(schedule.timing, tick.timing)
end

local function finish(tick)
  local schedule = timetable.read(tick.name)
  if not schedule or (tick.next and not is_current(tick, schedule)) then return end
  if tick.skipped then
    outcomes.note_skip(tick.name, tick.skipped)
  else
    schedule.last = call.now
  end
  if tick.skipped == 'unfinished' then
    schedule.skipping_since = schedule.skipping_since or call.now
  elseif schedule.skipping_since then
    schedule.skipping_since = nil
    redis.call('ZREM', keys.skipping_schedules, schedule.name)
  end
  schedule.next = tick.next or schedule.next
  timetable.save(schedule)
end

return frame.run(function()
  frame.even_when_full()
  for _, tick in ipairs(call.request.ticks) do finish(tick) end
  return 1
end)
