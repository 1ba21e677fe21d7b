-- Keeps a tick of a schedule in code from being fired here and by someone else too.
--
-- The hash `schedules` has a mark for each scheduled job, named after its class, arguments, queue
-- and timing. A 0.1.0 worker fires a job when the mark's `next` is due, and knows no other record.
-- Another app that declares the very same job has a record of its own, but shares the mark.
--
-- A schedule's twins are the marks of its app, class, queue and timing that have other arguments.

local call = require('base.call')
local keys = require('base.keys')
local records = require('base.records')

local marks = {}

-- When someone else has fired the schedule's present tick under this mark, if they have.
function marks.fired_at(name, schedule)
  local mark = records.read(keys.schedules, name)
  if not mark or not mark.last or mark.next <= call.now then return nil end
  -- Another app's interval has a rhythm of its own, so its tick may have come before ours.
  if mark.last >= schedule.next or mark.app ~= schedule.app then return mark.last end
  return nil
end

local function write(name, mark, key, schedule)
  mark.job, mark.queue, mark.when = schedule.job, schedule.queue, schedule.when
  mark.app, mark.key = schedule.app, key
  records.write(keys.schedules, name, mark)
end

-- So that a 0.1.0 worker that starts later waits for the same tick.
function marks.add(name, key, schedule)
  if redis.call('HEXISTS', keys.schedules, name) == 0 then
    write(name, {next = schedule.next}, key, schedule)
  end
end

function marks.note_firing(name, key, schedule, next)
  local mark = records.read(keys.schedules, name) or {}
  mark.last, mark.next = call.now, next
  write(name, mark, key, schedule)
end

-- Lets a twin's tick pass unfired.
function marks.pass(name, next)
  local mark = records.read(keys.schedules, name)
  if mark then
    mark.next = next
    records.write(keys.schedules, name, mark)
  end
end

return marks
