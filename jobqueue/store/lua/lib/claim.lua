-- Claiming: which ready jobs a holder gets.
-- include: holding

local QUEUES_PER_CLAIM = 8

local claim = {}

-- Returns how many entries it took, and whether the queue has more.
local function take(queue, most)
  local key = queues.key(queue)
  local entries, ids = redis.call('LPOP', key, most) or {}, {}
  for i = 1, #entries do
    if budget.bytes <= 0 then
      for back = #entries, i, -1 do redis.call('LPUSH', key, entries[back]) end
      break
    end
    local entry = entries[i]
    ids[i] = string.sub(entry, 1, ID_LENGTH)
    if #entry > ENTRY_LENGTH then
      budget.bytes = budget.bytes - string.sub(entry, ENTRY_LENGTH + 1)
    end
  end
  if #ids > 0 then holding.take(queue, ids) end
  local more = redis.call('EXISTS', key) == 1
  if more then redis.call('ZADD', K.active, turn, queue) else redis.call('ZREM', K.active, queue) end
  return #ids, more
end

-- The first few queues with work for this holder: in its own order, or least recently served.
local function with_work(served)
  local names, scores = served, served and redis.call('ZMSCORE', K.active, unpack(served))
  if not served then names = redis.call('ZRANGE', K.active, 0, -1) end
  local found = {}
  for i, queue in ipairs(names) do
    if (not served or scores[i]) and redis.call('SISMEMBER', K.paused, queue) == 0 then
      found[#found + 1] = queue
      if #found > QUEUES_PER_CLAIM then break end
    end
  end
  return found
end

-- Returns whether work is left, and passes the signal on to the next idle worker if so.
function claim.ready(served, want)
  local found, left = with_work(served), false
  for i, queue in ipairs(found) do
    local more = true
    if want > 0 and i <= QUEUES_PER_CLAIM then
      local sharers = served and 1 or math.min(#found, QUEUES_PER_CLAIM) - i + 1
      local taken
      taken, more = take(queue, math.ceil(want / sharers))
      want = want - taken
    end
    if more then
      left = true
      queues.signal(queue)
    end
  end
  return left
end
