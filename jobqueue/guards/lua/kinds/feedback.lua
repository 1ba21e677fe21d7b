-- What a running job learns from its provider, and tells its rate limits in a note. The note has
-- the specs of those `guards`, since Redis may have forgotten an idle one during the run.

local guards = require('guards.guards')
local rate = require('guards.kinds.rate')
local records = require('base.records')

local feedback = {}

-- The job's true cost is `note.units`. Saying so twice changes nothing.
function feedback.spent(job, note)
  for _, spec in ipairs(note.guards) do
    local expected, taken_at = (job.costs or {})[spec.id], (job.guards or {})[spec.id]
    if expected and taken_at then
      local guard, owed = guards.get(spec.id, spec), note.units - expected
      if owed > 0 then rate.owe(guard, owed) else rate.refund(guard, -owed, taken_at) end
      job.costs[spec.id], job.has_run = note.units, true
    end
  end
end

-- The provider wants no call for `note.wait`. The job goes ahead of those parked since it came.
function feedback.throttled(job, note)
  local before_it_came = string.format('%013d', (job.since or job.dispatched_at) - 1)
  job.turn, job.has_run = job.turn or before_it_came .. records.next_serial(), true
  for _, spec in ipairs(note.guards) do rate.throttle(guards.get(spec.id, spec), job, note.wait) end
end

return feedback
