-- Waking parked jobs. A guard wakes as many as it has room for, and gives each a ticket. It counts
-- open tickets (`woken`) against its room, so jobs do not cycle through the queue.
-- include: jobs

-- A woken job can sit in a paused queue, or wait for another guard, so its ticket lapses.
local TICKET_LIFE = 1000
local MOST_WOKEN_IN_FRONT = 50

local tickets = {}

function tickets.give_back(job, guard)
  if job.tickets and job.tickets[guard.lane] then
    job.tickets[guard.lane] = nil
    guard.woken = math.max(0, guard.woken - 1)
  end
end

-- The first digit of a place is a rank. `spot`, from 0 to 1, picks among the jobs of the best rank.
local function next_in_line(guard, most)
  local members = lanes.front(guard.lane, most)
  if (guard.spot or 0) == 0 then return members end
  local best = '[' .. string.sub(members[1], 1, #guard.lane + 2)
  local others = math.max(0, redis.call('ZLEXCOUNT', K.waiting, best, best .. ':') - most)
  local first = redis.call('ZRANK', K.waiting, members[1]) + math.floor(guard.spot * others)
  return redis.call('ZRANGE', K.waiting, first, first + most - 1)
end

-- Takes off a queue's front the jobs woken earlier and one other, and returns them last first.
local function take_front(queue)
  local front = {}
  repeat
    local entry = redis.call('LPOP', queues.key(queue))
    if entry then table.insert(front, 1, entry) end
    budget.items = budget.items - 1
  until not entry or #front == MOST_WOKEN_IN_FRONT
    or not jobs.load(string.sub(entry, 1, ID_LENGTH)).tickets
  return front
end

-- Woken jobs take turns with the queue's other jobs. At the very front a long lane would starve
-- those, and at the back a long queue would starve the lane.
local function join_queue(queue, woken)
  local front = take_front(queue)
  if #front == MOST_WOKEN_IN_FRONT then
    for _, job in ipairs(woken) do jobs.make_ready(job, 'RPUSH') end
  else
    for i = #woken, 1, -1 do jobs.make_ready(woken[i], 'LPUSH') end
  end
  if front[1] then queues.add(queue, 'LPUSH', front) end
end

function tickets.wake(guard, most)
  local by_queue = {}
  for _, member in ipairs(next_in_line(guard, most)) do
    local job = jobs.let_out(member)
    if job then
      job.tickets = job.tickets or {}
      job.tickets[guard.lane] = true
      by_queue[job.queue] = by_queue[job.queue] or {}
      table.insert(by_queue[job.queue], job)
    end
  end
  for queue, woken in pairs(by_queue) do join_queue(queue, woken) end
  if guard.woken == 0 then guard.tickets_lapse = now + TICKET_LIFE end
  guard.woken, budget.items = guard.woken + most, budget.items - most
end
