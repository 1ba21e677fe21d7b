-- What became of each schedule's ticks. A job ends in its own store, where its schedule may
-- not be, so this is kept apart from the schedule's record. See schedules/outcomes.py.

local call = require('base.call')
local keys = require('base.keys')
local records = require('base.records')

local outcomes = {}

function outcomes.note_success(name)
  local record = records.read(keys.tick_outcomes, name) or {}
  record.succeeded_at = call.now
  records.write(keys.tick_outcomes, name, record)
end

-- `reason` is 'unfinished' or 'expired'.
function outcomes.note_skip(name, reason)
  local record = records.read(keys.tick_outcomes, name) or {}
  record.skipped = (record.skipped or 0) + 1
  record.skipped_at, record.skipped_because = call.now, reason
  records.write(keys.tick_outcomes, name, record)
end

return outcomes
