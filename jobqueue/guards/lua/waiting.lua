-- The lines that wait at a guard, and whose turn it is among them.
--
-- They are in the sorted set `waiting_at:GUARD`, by priority, then by queue, then by how long each
-- has gone without a turn. At a concurrency limit, the tenant with the fewest running jobs goes
-- before that. A breaker keeps lines of last tries apart, in `last_tries_at:GUARD`, by when their
-- first job failed.

local guards = require('guards.guards')
local keys = require('base.keys')
local lines = require('ready.lines')
local records = require('base.records')
local visits = require('base.visits')

local PRIORITY_DIGITS = 3
local HIGHEST_PRIORITY = 100

local waiting = {}

local function key_for(line, guard)
  if line.is_last_try and string.find(guard.id, '^breaker:') then
    return keys['last_tries_at:' .. guard.id], line.first_rank
  end
  return keys['waiting_at:' .. guard.id], 0
end

local function unlist(line, guard)
  if line.waiting_as then redis.call('ZREM', (key_for(line, guard)), line.waiting_as) end
  line.waiting_as = nil
end

-- The guard under which a line's jobs count. Should its record be gone, the line restores it.
function waiting.guard_of(line)
  for _, spec in ipairs(line.guards) do
    if spec.id == line.guard then return guards.get(spec.id, spec) end
  end
  return guards.get(line.guard)
end

-- From now on the line waits at this guard.
function waiting.wait_at(line, guard)
  local earlier = line.guard and waiting.guard_of(line)
  if earlier then
    unlist(line, earlier)
    earlier.parked = earlier.parked - line.size
  end
  guard.parked = guard.parked + line.size
  line.guard, line.offered = guard.id, nil
  visits.touch(line.name)
end

-- Lists the line at its guard, unless it is offered or empty.
function waiting.update(line, guard)
  if line.size == 0 and guard.reservation and guard.reservation.line == line.name then
    guard.reservation = nil
  end
  if line.offered or line.size == 0 then return unlist(line, guard) end
  line.turn = line.turn or records.next_serial()
  local shares_slots = line.tenant and string.find(guard.id, '^concurrency:')
  local member = string.format('%03d%s\n%06d%s\n%s', HIGHEST_PRIORITY - line.priority, line.queue,
    shares_slots and line.running or 0, line.turn, line.name)
  if member ~= line.waiting_as then unlist(line, guard) end
  line.waiting_as = member
  local key, score = key_for(line, guard)
  redis.call('ZADD', key, score, line.waiting_as)
end

-- The guard, if any, whose room a tenant's or a weighted line has to share with others job by job.
function waiting.contested_guard(line)
  local guard = (line.tenant or line.is_weighted) and line.guard and waiting.guard_of(line)
  return guard and guard.parked > line.size and guard or nil
end

-- After one job the line rejoins the others there, in time for the guard's next offer.
function waiting.rejoin(line, guard)
  waiting.wait_at(line, guard)
  waiting.update(line, guard)
end

local function line_of(member)
  return lines.get(string.match(member, '[^\n]*$'))
end

-- Takes a member off the list and offers its line, which is returned.
local function offer(key, member)
  redis.call('ZREM', key, member)
  local line = line_of(member)
  if not line then return {size = 0} end
  line.waiting_as, line.offered = nil, true
  lines.touch(line)
  return line
end

-- The member that is next in turn, if any waits. Among lines of the highest priority the
-- queues take turns, in the order of their names and starting at `guard.next_queue`.
local function next_in_turn(key, guard)
  local member = redis.call('ZRANGE', key, 0, 0)[1]
  if not member then return nil end
  local priority = string.sub(member, 1, PRIORITY_DIGITS)
  local from, to = '[' .. priority .. (guard.next_queue or ''), '(' .. priority .. '\255'
  return redis.call('ZRANGEBYLEX', key, from, to, 'LIMIT', 0, 1)[1] or member
end

function waiting.costs_of_next(guard)
  local member = next_in_turn(keys['waiting_at:' .. guard.id], guard)
  return member and (line_of(member) or {}).costs
end

function waiting.offer_next(guard)
  local key = keys['waiting_at:' .. guard.id]
  local member = next_in_turn(key, guard)
  if not member then return nil end
  -- '\v' sorts after the newline that ends this queue's name, and before any longer name.
  guard.next_queue = string.match(member, '^[^\n]*', PRIORITY_DIGITS + 1) .. '\v'
  return offer(key, member)
end

-- The same for a line of last tries whose first job failed no later than `failed_by`.
function waiting.offer_last_tries(guard, failed_by)
  local key = keys['last_tries_at:' .. guard.id]
  local member = redis.call('ZRANGEBYSCORE', key, 0, failed_by, 'LIMIT', 0, 1)[1]
  return member and offer(key, member)
end

-- Whether any line waits for room, and whether any line of last tries does.
function waiting.any(guard)
  if guard.parked == 0 then return false, false end
  return redis.call('EXISTS', keys['waiting_at:' .. guard.id]) == 1,
    redis.call('EXISTS', keys['last_tries_at:' .. guard.id]) == 1
end

return waiting
