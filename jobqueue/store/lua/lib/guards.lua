-- Admission: a claimed job asks its guards, and either takes from all of them or parks at the
-- first that refuses. Each kind of guard offers:
--   room(guard)               how many jobs may start now, and when that number next grows
--   take(guard, job)          a job starts; may return a number that `release` gets back
--   release(guard, job, ...)  optional: the job has stopped
--   exempts(job)              optional: this job passes whatever the room
--   idle_at(guard)            when the record is no different from a new one, if ever
--
-- A guard wakes as many parked jobs as it has room for, and gives each a ticket. It counts open
-- tickets against its room, so jobs do not cycle through the queue.
-- include: jobs activity breaker

-- A woken job can be cancelled, or sit in a paused queue, so its ticket lapses.
local TICKET_LIFE = 1000
local PLACES = 1e13

local guards = {events = {}}
local loaded = {}

local function kind_of(lane)
  return kinds[string.match(lane, '^%a+')]
end

-- The record is saved by the visit that this asks for. The latest `spec` from a worker counts.
function guards.get(lane, spec)
  local guard = loaded[lane] or read(K.guards, lane)
  if not guard and not spec then return nil end
  if not guard and not spec.keyed then redis.call('SADD', K.fixed_guards, lane) end
  guard = guard or {lane = lane, woken = 0}
  if spec then guard.spec, guard.used_at = spec, now end
  loaded[lane] = guard
  lanes.touch(lane)
  return guard
end

local function return_ticket(job, guard)
  if job.tickets and job.tickets[guard.lane] then
    job.tickets[guard.lane] = nil
    guard.woken = math.max(0, guard.woken - 1)
  end
end

local function admits(guard, job)
  local kind = kind_of(guard.lane)
  local room = kind.room(guard)
  if kind.exempts and kind.exempts(job) then return true end
  if job.tickets then return room >= 1 end
  return room - guard.woken >= 1 and (room == math.huge or lanes.length(guard.lane) == 0)
end

-- A refused job keeps its tickets from earlier guards. Were it to return them, two busy guards
-- would pass their whole lanes back and forth.
function guards.admit(job, specs)
  local asked = {}
  for i, spec in ipairs(specs) do asked[i] = guards.get(spec.lane, spec) end
  for i, guard in ipairs(asked) do
    if not admits(guard, job) then
      for later = i, #asked do return_ticket(job, asked[later]) end
      job.place = job.place or redis.call('HINCRBY', K.meta, 'serial', 1)
      -- Behind a breaker, the jobs that have failed least go first.
      local setbacks = kind_of(guard.lane) == breaker and math.min(9, job.setbacks or 0) or 0
      jobs.park(job, guard.lane, setbacks * PLACES + job.place)
      return false
    end
  end
  job.guards = {}
  for _, guard in ipairs(asked) do
    return_ticket(job, guard)
    job.guards[guard.lane] = kind_of(guard.lane).take(guard, job) or 0
  end
  job.tickets, job.place = nil, nil
  jobs.save(job)
  return true
end

-- `verdict` is 'success', 'failure', or nil when the run says nothing about the service.
-- Returns whether a guard takes the failure on itself.
function guards.release(job, verdict)
  local excused = false
  for lane, taken in pairs(job.guards or {}) do
    local release = kind_of(lane).release
    local guard = release and guards.get(lane)
    excused = guard and release(guard, job, verdict, taken) or excused
  end
  if job.guards and verdict == 'failure' then job.setbacks = (job.setbacks or 0) + 1 end
  job.guards, job.last_try = nil, nil
  return excused
end

local function next_in_line(guard, most)
  local members = lanes.front(guard.lane, most)
  if guard.from_back and members[1] then
    local equals = '[' .. string.sub(members[1], 1, #guard.lane + 2)
    members = redis.call('ZREVRANGEBYLEX', K.waiting, equals .. ':', equals, 'LIMIT', 0, most)
  end
  return lanes.ids(members)
end

local function wake(guard, most)
  local ids = next_in_line(guard, most)
  for i = #ids, 1, -1 do
    local job = jobs.load(ids[i])
    jobs.unpark(job)
    job.tickets = job.tickets or {}
    job.tickets[guard.lane] = true
    jobs.make_ready(job, 'LPUSH')
  end
  if guard.woken == 0 then guard.tickets_lapse = now + TICKET_LIFE end
  guard.woken, budget.items = guard.woken + #ids, budget.items - #ids
end

-- Only a worker can run listeners, so a change that an operator made waits for one.
local function announce(guard)
  if (guard.state == 'open') == (guard.announced_open or false) then return true end
  if not request.holder then return false end
  guard.announced_open = guard.state == 'open'
  local event = guard.announced_open and 'circuit_opened' or 'circuit_closed'
  guards.events[#guards.events + 1] = {event, guard.spec.name}
  activity.log(event, {name = guard.spec.name})
  return true
end

local function visit(lane)
  local guard, kind = loaded[lane] or read(K.guards, lane), kind_of(lane)
  if not guard then return nil end
  if guard.woken > 0 and now >= guard.tickets_lapse then guard.woken = 0 end
  local room, again = kind.room(guard)
  local parked = lanes.length(lane)
  local due = math.min(room - guard.woken, parked)
  local woken = math.max(0, math.min(due, budget.items))
  if woken > 0 then wake(guard, woken) end

  if parked == woken then again = nil end
  again = math.min(again or math.huge, guard.woken > 0 and guard.tickets_lapse or math.huge)
  if guard.state == 'recovering' then again = math.min(again, guard.step_at) end
  if not announce(guard) or woken < due then again = now end
  -- A name built from a payload may never come again, so its record goes once it is idle.
  if guard.spec.keyed and parked == 0 and again == math.huge then
    again = kind.idle_at(guard) or math.huge
    if again <= now then
      redis.call('HDEL', K.guards, lane)
      return nil
    end
  end
  write(K.guards, lane, guard)
  return again < math.huge and again or nil
end

for name in pairs(kinds) do lanes.owners[name] = visit end
