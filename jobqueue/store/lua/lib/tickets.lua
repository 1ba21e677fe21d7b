-- Waking parked jobs. A guard wakes as many as it has room for, and gives each a ticket. Open
-- tickets count against its room, so jobs do not cycle through the queue.
--
-- A guard's lane has a line for each queue, and the lines take turns. A queue's workers may be busy
-- or gone, so tickets lapse. Its line is then late and holds no room: it gets one ticket at a time,
-- which is not counted, until one comes back. `guard.woken` maps lines to {count, lapse}.
-- include: rejoining

local TICKET_LIFE = 1000
-- Suspects have a line of their own, and need time for a process to start.
local ALONE, ALONE_TICKET_LIFE = ' alone', 5000

local tickets = {}

function tickets.lane_for(job, guard)
  return guard.lane .. '\n' .. job.queue .. (jobs.is_suspect(job) and ALONE or '')
end

-- Returns how many are open, and when the next one lapses.
function tickets.open(guard)
  local open, lapse = 0, math.huge
  for _, woken in pairs(guard.woken) do
    if now < woken.lapse then open, lapse = open + woken.count, math.min(lapse, woken.lapse) end
  end
  return open, lapse
end

function tickets.give_back(job, guard)
  local line = job.tickets and job.tickets[guard.lane]
  if not line then return end
  job.tickets[guard.lane] = nil
  local woken = guard.woken[line]
  if woken and woken.count > 1 and now < woken.lapse then
    woken.count = woken.count - 1
  else
    guard.woken[line] = nil
  end
end

-- The first digit of a place is a rank. `spot`, from 0 to 1, picks among the jobs of the best rank.
local function next_in_line(lane, spot, most)
  local members = lanes.front(lane, most)
  if spot == 0 then return members end
  local best = '[' .. string.sub(members[1], 1, #lane + 2)
  local others = math.max(0, redis.call('ZLEXCOUNT', K.waiting, best, best .. ':') - most)
  local first = redis.call('ZRANK', K.waiting, members[1]) + math.floor(spot * others)
  return redis.call('ZRANGE', K.waiting, first, first + #members - 1)
end

-- Returns how many it woke.
local function wake(guard, line, most, is_counted)
  local members, woken = next_in_line(guard.lane .. '\n' .. line, guard.spot or 0, most), {}
  for _, member in ipairs(members) do
    local job = jobs.let_out(member)
    if job then
      job.tickets = job.tickets or {}
      job.tickets[guard.lane], woken[#woken + 1] = line, job
    end
  end
  if woken[1] then join_queue(woken[1].queue, woken) end
  local life = string.find(line, ALONE) and ALONE_TICKET_LIFE or TICKET_LIFE
  local record = is_counted and guard.woken[line] or {count = 0, lapse = now + life}
  if is_counted then record.count, guard.turn = record.count + #members, line end
  guard.woken[line], budget.items = record, budget.items - #members
  return #members
end

-- The lines that have jobs, each {name, rank}: the best rank first, then those with the fewest
-- open tickets, then in turn. Those of paused queues are left out, and only counted.
local function lines_of(guard)
  local lines, paused, from, to = {}, 0, lanes.bounds(guard.lane)
  while true do
    local member = redis.call('ZRANGEBYLEX', K.waiting, from, to, 'LIMIT', 0, 1)[1]
    if not member then break end
    local name, rank = string.match(member, '^([^\n]*)\n(.)', #guard.lane + 2)
    local open = guard.woken[name] and guard.woken[name].count or 0
    local order = string.format('%s%09d%d%s', rank, open, name > (guard.turn or '') and 0 or 1, name)
    if redis.call('SISMEMBER', K.paused, string.match(name, '%S+')) == 1 then
      paused, guard.woken[name] = paused + 1, nil
    else
      lines[#lines + 1] = {name = name, rank = rank, order = order}
    end
    from = select(2, lanes.bounds(guard.lane .. '\n' .. name))
  end
  table.sort(lines, function(a, b) return a.order < b.order end)
  return lines, paused
end

-- Returns how many jobs it woke, and when another round could wake more, if not for new room.
function tickets.hand_out(guard, room)
  if budget.items <= 0 then return 0, now end
  local spare, total, has_more = room - tickets.open(guard), 0, false
  local lines, paused = lines_of(guard)
  local punctual, sharers = {}, {}
  for _, line in ipairs(lines) do
    local woken = guard.woken[line.name]
    if woken and now >= woken.lapse then
      if budget.items <= 0 then return total, now end
      total = total + wake(guard, line.name, 1, false)
    elseif not woken or woken.count > 0 then
      punctual[#punctual + 1], sharers[line.rank] = line, (sharers[line.rank] or 0) + 1
    end
  end
  for _, line in ipairs(punctual) do
    local share = math.ceil(math.min(spare, budget.items) / sharers[line.rank])
    local woken = share > 0 and wake(guard, line.name, share, true) or 0
    spare, total, has_more = spare - woken, total + woken, has_more or woken >= share
    sharers[line.rank] = sharers[line.rank] - 1
  end
  budget.items = budget.items - #lines - paused
  -- A resume visits no guard. On the full second, one call serves many that look out for it.
  return total, has_more and spare >= 1 and now or paused > 0 and now - now % 1000 + 1000 or nil
end
