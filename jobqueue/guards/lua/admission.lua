-- How a job gets past its guards.
--
-- 1. A worker claims the job, reads its guards from its class, and asks in its next exchange
--    (asking.lua).
-- 2. If every guard has more room than jobs waiting, the job takes room from each and starts.
-- 3. If not, it takes nothing and is parked in a line with the jobs like it (parked.lua).
-- 4. When the guard that holds the line up has room, it offers the line to its queue (offers.lua).
-- 5. A worker with a free slot claims from the line, and the job takes its room at that moment.
-- 6. When the run is over, `free` returns the room and tells the guards how it went.

local call = require('base.call')
local guards = require('guards.guards')

local admission = {}

-- How many jobs like this one the guard lets start, and when that number next grows.
-- Room that is reserved for one line is not there for another; the third result says whether there
-- would be some but for that.
function admission.room(guard, job, line_name)
  local room, more_at = guards.kind_of(guard.id).room(guard, job)
  local reservation = guard.reservation
  if reservation and reservation.line ~= line_name and call.now < reservation.lapses_at then
    return room - guards.reserved_room(guard, job), more_at, room >= 1
  end
  return room, more_at, false
end

-- The job starts, with room from each of these guards. Its `guards` maps each one's name to what it
-- took there. The caller saves it.
function admission.take(job, asked)
  job.guards = {}
  for _, guard in ipairs(asked) do
    job.guards[guard.id] = guards.kind_of(guard.id).take(guard, job)
    guard.used_at, guard.started_at, guard.started_in = call.now, call.now, job.queue
  end
end

-- Two jobs that share a call, as the one start that their guards see.
function admission.combine(start, job)
  if not job.costs then return start end
  local costs = {}
  for id, units in pairs(job.costs) do costs[id] = units + ((start.costs or {})[id] or 0) end
  return {costs = costs, tries = start.tries, redrives = start.redrives}
end

-- The first of a group takes the start, and each of the others only what it costs.
function admission.take_together(group, asked)
  local weighted = {}
  for _, guard in ipairs(asked) do
    if (group[1].costs or {})[guard.id] then weighted[#weighted + 1] = guard end
  end
  for i, job in ipairs(group) do admission.take(job, i == 1 and asked or weighted) end
end

-- The first of these guards that could never admit the job, for what it costs.
function admission.too_small(asked, job)
  if not job.costs then return nil end
  for _, guard in ipairs(asked) do
    if guards.is_too_small(guard, job) then return guard end
  end
  return nil
end

-- `verdict` says what the run showed of the service: 'success', 'failure', or nothing. With
-- 'unstarted' there was no run, and even a rate limit gets its room back.
function admission.free(job, verdict)
  if job.gather and job.gather.lead then require('gathering.verdicts').add(job, verdict) end
  for name, taken in pairs(job.guards) do
    local guard = guards.get(name)
    if guard then guards.kind_of(name).release(guard, job, verdict, taken) end
  end
  if job.costs then job.costs = nil end
  job.guards = nil
end

return admission
