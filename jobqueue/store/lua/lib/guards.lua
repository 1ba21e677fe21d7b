-- Admission: a claimed job asks its guards, and either takes from all of them or parks at the
-- first that refuses. Each kind of guard offers:
--   room(guard)               how many jobs may start now, and when that number next grows
--   take(guard, job)          a job starts; may return a number that `release` gets back
--   release(guard, job, ...)  optional: the job has stopped; returns as guards.free does
--   exempts(job)              optional: this job passes whatever the room
--   idle_at(guard)            when the record can be forgotten, if ever
-- include: tickets activity breaker

local RANK = 1e13

local guards = {}
local loaded = {}

local function kind_of(lane)
  return kinds[string.match(lane, '^%a+')]
end

-- The record is saved by the visit that this asks for. The latest `spec` from a worker counts.
function guards.get(lane, spec)
  local guard = loaded[lane] or read(K.guards, lane)
  if not guard and not spec then return nil end
  if not guard and not spec.keyed then redis.call('SADD', K.fixed_guards, lane) end
  guard = guard or {lane = lane, woken = {}}
  if spec then guard.spec, guard.used_at = spec, now end
  loaded[lane] = guard
  lanes.touch(lane)
  return guard
end

local function give_back_tickets(job)
  for lane in pairs(job.tickets or {}) do
    local guard = guards.get(lane)
    if guard then tickets.give_back(job, guard) end
  end
end

-- Returns whether the job may start and, if not, whether the refusal will outlast a ticket.
local function admits(guard, job)
  local kind = kind_of(guard.lane)
  local room, more_at = kind.room(guard)
  if kind.exempts and kind.exempts(job) then return true end
  if room < 1 then return false, guard.state == 'open' or (more_at or 0) > now + TICKET_LIFE end
  if job.tickets or room == math.huge then return true end
  return room - tickets.open(guard) >= 1 and lanes.length(guard.lane) == 0
end

local function park(job, guard)
  job.place = job.place or redis.call('HINCRBY', K.meta, 'serial', 1)
  -- Behind a breaker, the jobs that have failed least go first.
  local rank = kind_of(guard.lane) == breaker and math.min(9, job.setbacks or 0) or 0
  jobs.park(job, tickets.lane_for(job, guard), rank * RANK + job.place)
end

-- Through a brief refusal a job keeps its tickets from earlier guards. Were it to give them back,
-- two busy guards would pass their whole lanes back and forth.
function guards.admit(job, ask)
  -- After a rollback of Redis, a job can ask while it is still on record as admitted.
  if job.guards then guards.free(job) end
  job.last_try, job.next_redrive, job.unreadable_since = ask.last_try, ask.redrive, nil
  local asked, seen = {}, {}
  for _, spec in ipairs(ask.guards) do
    -- Two names built from the payload can come out the same.
    if not seen[spec.lane] then asked[#asked + 1] = guards.get(spec.lane, spec) end
    seen[spec.lane] = true
  end
  for i, guard in ipairs(asked) do
    local admitted, for_long = admits(guard, job)
    if not admitted then
      for other = for_long and 1 or i, #asked do tickets.give_back(job, asked[other]) end
      park(job, guard)
      return false
    end
  end
  give_back_tickets(job)
  job.guards, job.tickets, job.place = {}, nil, nil
  for _, guard in ipairs(asked) do
    job.guards[guard.lane] = kind_of(guard.lane).take(guard, job) or 0
  end
  jobs.save(job)
  return true
end

-- `verdict` is 'success', 'failure', or nil when the run says nothing about the service. If a guard
-- excuses the failure, so that it spends no try, returns the least wait before the next run.
function guards.free(job, verdict)
  give_back_tickets(job)
  local pause
  for lane, taken in pairs(job.guards or {}) do
    local release = kind_of(lane).release
    local guard = release and guards.get(lane)
    pause = guard and release(guard, job, verdict, taken) or pause
  end
  if job.guards and verdict == 'failure' then job.setbacks = (job.setbacks or 0) + 1 end
  job.guards, job.last_try = nil, nil
  return pause
end

-- Only a worker can run listeners, so a change that an operator made waits for one.
local function fire_event(guard)
  if (guard.state == 'open') == (guard.known_open or false) then return true end
  if not request.want then return false end
  guard.known_open = guard.state == 'open'
  local event = guard.known_open and 'circuit_opened' or 'circuit_closed'
  activity.events[#activity.events + 1] = {event, guard.spec.name}
  activity.log(event, {name = guard.spec.name})
  return true
end

-- Wakes the jobs that have room. Returns when to look again, and whether any stay parked.
local function let_in(guard)
  local room, more_at = kind_of(guard.lane).room(guard)
  local parked, woken, again = lanes.length(guard.lane), 0, nil
  if parked > 0 and room >= 1 then woken, again = tickets.hand_out(guard, room) end
  return math.min(
    parked > woken and again or math.huge,
    parked > woken and more_at or math.huge,
    select(2, tickets.open(guard)),
    guard.state == 'recovering' and guard.step_at or math.huge), parked > woken
end

local function visit(lane)
  local guard = loaded[lane] or read(K.guards, lane)
  if not guard then return nil end
  local again, has_parked = let_in(guard)
  -- A name built from a payload may never come again, so its record goes once it is idle.
  local is_idle = false
  if guard.spec.keyed and not has_parked and again == math.huge then
    again = kind_of(lane).idle_at(guard) or math.huge
    is_idle = again <= now
  end
  if is_idle then guard.state = nil end
  if not fire_event(guard) then
    again = now
  elseif is_idle then
    redis.call('HDEL', K.guards, lane)
    redis.call('SREM', K.fixed_guards, lane)
    return nil
  end
  write(K.guards, lane, guard)
  return again < math.huge and again or nil
end

for name in pairs(kinds) do lanes.owners[name] = visit end
