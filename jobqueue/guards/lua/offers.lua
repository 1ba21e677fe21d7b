-- A guard's visit: it offers its room to the lines that wait at it, and saves its record.
--
-- The room is reserved for the line whose turn it is, for as long as an idle worker needs to come
-- for it. If none comes, the next line is offered the room as well. An offer stands until a claim
-- takes it up, so a queue that is paused or has no workers costs the guard nothing more.

local activity = require('core.activity')
local call = require('base.call')
local guards = require('guards.guards')
local keys = require('base.keys')
local records = require('base.records')

-- A reservation lasts a tenth of the time since the guard's last start, within these limits.
local SHORTEST_RESERVATION, LONGEST_RESERVATION = 15, 5000
-- A guard with a fixed name stays on show for this long after it was last used or published.
local FIXED_GUARD_LINGER = 24 * 3600000
-- Room is measured for a retry, since a guard that would admit one would admit a first try too.
local A_RETRY = {tries = 1}

local offers = {}

local function reserve(guard, line, room)
  local lasts = (call.now - (guard.started_at or call.now)) / 10
  lasts = math.max(SHORTEST_RESERVATION, math.min(LONGEST_RESERVATION, lasts))
  guard.reservation = {line = line.name, room = room, lapses_at = math.ceil(call.now + lasts)}
  guard.reservation.units = line.costs and line.costs[guard.id]
end

-- Offers lines, as `next_line()` gives them, until they would use up `room`. Returns what is left.
local function offer_lines(guard, room, next_line)
  while room >= 1 and call.has_budget() do
    local line = next_line()
    if not line then break end
    call.budget.items = call.budget.items - 1
    if line.size > 0 and redis.call('SISMEMBER', keys.paused, line.queue) == 0 then
      if not guard.reservation and room < math.huge then
        reserve(guard, line, math.min(room, line.size))
      end
      room = room - line.size
    end
  end
  return room
end

-- Returns when the guard should look at its lines again, and whether any of last tries still wait.
local function offer_room(guard, kind)
  local waiting = require('guards.waiting')
  -- A weighted limit saves up for the line whose turn it is, so that no large job starves.
  local job = guard.spec.weighted and {costs = waiting.costs_of_next(guard)} or A_RETRY
  local room, more_at = kind.room(guard, job)
  local reserved = guards.reserved_room(guard, job)
  local spare = offer_lines(guard, room - reserved, function() return waiting.offer_next(guard) end)
  local lines_wait, last_tries_wait = waiting.any(guard)

  local again = math.huge
  if last_tries_wait then
    local failed_by, most, changes_at = kind.last_tries(guard)
    again = changes_at
    if not lines_wait then
      spare = offer_lines(guard, math.min(spare, most), function()
        return waiting.offer_last_tries(guard, failed_by)
      end)
    end
    lines_wait, last_tries_wait = waiting.any(guard)
  end

  if not (lines_wait or last_tries_wait) then return math.huge, false end
  if spare >= 1 and not call.has_budget() then return call.now, last_tries_wait end
  if room >= 1 and guard.reservation then again = math.min(again, guard.reservation.lapses_at) end
  -- Last tries that have room wait for a call to succeed, and more room would not help them.
  if lines_wait or room < 1 then again = math.min(again, more_at or math.huge) end
  return again, last_tries_wait
end

-- When the record can go. A name built from a payload may never come again.
local function idle_at(guard, kind)
  local at = kind.idle_at(guard) or math.huge
  if guard.spec.keyed or guards.retired_at(guard.spec) then return at end
  return math.max(at, guard.used_at + FIXED_GUARD_LINGER)
end

-- Only a worker can run listeners, so a change that an operator has made waits for an exchange.
-- Returns whether one is needed.
local function announce_change(guard)
  local is_open = guard.state == 'open'
  if is_open == (guard.known_open or false) then return false end
  if not call.is_exchange then return true end
  guard.known_open = is_open
  local event = is_open and 'circuit_opened' or 'circuit_closed'
  table.insert(call.memory.events, {event, guard.spec.name})
  activity.log(event, {name = guard.spec.name})
  return false
end

function offers.visit(name)
  local guard = guards.visited(name)
  if not guard then
    -- Its timer has gone off. Loading it brings another visit.
    guards.get(name)
    return nil
  end
  local kind = guards.kind_of(name)
  if guard.reservation and call.now >= guard.reservation.lapses_at then guard.reservation = nil end
  local again, last_tries_wait, is_idle
  if guard.parked > 0 then
    again, last_tries_wait = offer_room(guard, kind)
  else
    again = idle_at(guard, kind)
    is_idle = again <= call.now
  end
  if is_idle then guard.state = nil end -- A breaker closes before it is forgotten.
  if kind.tend then again = math.min(again, kind.tend(guard, last_tries_wait)) end
  guards.list_trouble(guard)
  if announce_change(guard) then
    again = call.now
  elseif is_idle then
    guards.forget(guard)
    return nil
  end
  records.write(keys.guards, name, guard)
  if again == math.huge then return nil end
  return again
end

return offers
