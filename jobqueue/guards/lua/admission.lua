-- How a job gets past its guards.
--
-- 1. A worker claims the job, reads its guards from its class, and asks in its next exchange.
-- 2. If every guard has more room than jobs waiting, the job takes room from each and starts.
-- 3. If not, it takes nothing and is parked in a line with the jobs like it (parked.lua).
-- 4. When the guard that holds the line up has room, it offers the line to its queue (offers.lua).
-- 5. A worker with a free slot claims from the line, and the job takes its room at that moment.
-- 6. When the run is over, `free` returns the room and tells the guards how it went.

local call = require('base.call')
local guards = require('guards.guards')
local jobs = require('core.jobs')

local admission = {}

-- How many jobs like this one the guard lets start, and when that number next grows.
-- Room that is reserved for one line is not there for another; the third result says whether there
-- would be some but for that.
function admission.room(guard, job, line_name)
  local room, more_at = guards.kind_of(guard.id).room(guard, job)
  local reservation = guard.reservation
  if reservation and reservation.line ~= line_name and call.now < reservation.lapses_at then
    return room - reservation.room, more_at, room >= 1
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

-- `verdict` says what the run showed of the service: 'success', 'failure', or nothing. With
-- 'unstarted' there was no run, and even a rate limit gets its room back.
function admission.free(job, verdict)
  for name, taken in pairs(job.guards) do
    local guard = guards.get(name)
    if guard then guards.kind_of(name).release(guard, job, verdict, taken) end
  end
  job.guards = nil
end

-- How many jobs like this one may start, beyond what the waiting jobs need. If none may, also
-- returns the first guard that refuses. One that keeps order lets no job pass those that wait.
local function spare_room(job, asked)
  local least = math.huge
  for _, guard in ipairs(asked) do
    local spare = admission.room(guard, job) - guard.parked
    local is_in_line = guard.parked > 0 and guards.kind_of(guard.id).keeps_order
    if spare < 1 or is_in_line then return 0, guard end
    least = math.min(least, spare)
  end
  return least, nil
end

local function load_guards(specs)
  local asked = {}
  for i, spec in ipairs(specs) do
    asked[i] = guards.get(spec.id, spec)
    asked[i].used_at = call.now
    guards.set_spec(asked[i], spec)
  end
  return asked
end

-- Answers held jobs that ask alike, and adds the ids of those that may start to `admitted`.
-- `ask` has their `guards`, their `tries_left`, and the wait before the `redrive` that would follow
-- a failure.
function admission.ask(held, ask, admitted)
  local asked, starting = load_guards(ask.guards), {}
  local spare = 0 -- Jobs with no record are all alike, so one look at the guards serves many.
  for _, job in ipairs(held) do
    -- It was admitted from a line, and its class has other guards by now.
    if job.guards then admission.free(job, 'unstarted') end
    job.tries_left, job.next_redrive, job.unreadable = ask.tries_left, ask.redrive, nil
    local refusing
    if spare < 1 or not job.is_bare then spare, refusing = spare_room(job, asked) end
    spare = job.is_bare and spare - 1 or 0
    if refusing then
      require('core.holding').take_back({job})
      require('guards.parked').park(job, ask.guards, refusing)
    else
      admission.take(job, asked)
      starting[#starting + 1], admitted[#admitted + 1] = job, job.id
    end
  end
  jobs.save_all(starting)
end

return admission
