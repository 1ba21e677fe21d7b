-- Adds, changes and removes schedules of one kind.
--
-- request  kind
--          set      each {key, record, marks}; their envelopes follow as arguments. `record.next`
--                   counts only for a new schedule, or a new timing.
--          removed  keys
--          marks    the names of marks to remove; see schedules/marks.lua

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local marks = require('schedules.marks')
local queues = require('core.queues')
local timetable = require('schedules.timetable')

local request = call.request
local kind = request.kind

local function is_same_timing(a, b)
  return a.seconds == b.seconds and a.expression == b.expression and a.zone == b.zone
end

-- A schedule that is there already keeps its past, its pause, and a tick that is due.
local function merge(stored, given)
  local is_due = stored.next <= call.now and not stored.paused
  if not is_due and not is_same_timing(stored.timing, given.timing) then
    stored.next = given.next
  end
  for field, value in pairs(given) do
    local is_state = field == 'next' or field == 'paused' or field == 'last' or field == 'skipped'
    if not is_state then stored[field] = value end
  end
  return stored
end

return frame.run(function()
  if kind == 'stored' and #request.set > 0 then
    -- Like a dispatch, this is refused by a full Redis and by a namespace with too many queues.
    local rejection = queues.register({request.set[1].record.queue})
    if rejection then return rejection end
  else
    frame.even_when_full()
  end
  for i, change in ipairs(request.set) do
    local stored = timetable.read(kind, change.key)
    redis.call('HSET', keys['timetable_jobs:' .. kind], change.key, call.arguments[i + 1])
    local record = stored and merge(stored, change.record) or change.record
    timetable.save(kind, change.key, record)
    for _, name in ipairs(change.marks) do marks.add(name, change.key, record) end
  end
  for _, key in ipairs(request.removed) do timetable.remove(kind, key) end
  for _, name in ipairs(request.marks) do redis.call('HDEL', keys.schedules, name) end
  return 1
end)
