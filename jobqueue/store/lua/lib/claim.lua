-- Claiming: moving due jobs to their queues, and ready jobs to a holder.
-- include: endings

local QUEUES_PER_CLAIM = 8

-- `groups` holds {queue, ids, bodies, states}, where states alternates index and record.
local claim = {groups = {}, bodiless = {}}

local function earliest(key)
  return tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or math.huge
end

function claim.next_due()
  return math.min(earliest(K.delayed), earliest(K.timers))
end

local function sound_alarm(job)
  redis.call('ZREM', K.delayed, job.id)
  if not job.queue then return end
  if job.failed then return failures.redrive(job) end
  if job.parked then
    jobs.unpark(job)
    local message = 'It was still waiting after retry_for.'
    return failures.declare(job, 'expired', 'Expired', message, job.next_redrive)
  end
  count(job.queue, 'delayed', -1)
  jobs.make_ready(job, 'RPUSH')
end

function claim.promote_due()
  for _, lane in ipairs(redis.call('ZRANGEBYSCORE', K.timers, 0, now, 'LIMIT', 0, 100)) do
    lanes.touch(lane)
  end
  -- Half the budget, so that a flood of due jobs does not stall the lanes.
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', K.delayed, 0, now, 'LIMIT', 0, 250)) do
    if not has_budget() then break end
    budget.items = budget.items - 1
    sound_alarm(jobs.load(id))
  end
end

-- Ends an entry that is not to run. Cancelling leaves its entry behind, as a list is slow to search.
function claim.drop(job)
  if job.cancelled then
    redis.call('HDEL', K.states, job.id)
    count(job.queue, 'cancelled', -1)
  else
    jobs.finish(job, 'cancelled')
  end
end

-- Redis keeps a small hash as a list, and searches all of it for each field. One long field,
-- however briefly it is there, turns it into a table.
local function mark_running(fields)
  local long_field = #fields > 64 and string.rep('-', 65)
  if long_field then redis.call('HSET', K.running, long_field, '') end
  redis.call('HSET', K.running, unpack(fields))
  if long_field then redis.call('HDEL', K.running, long_field) end
end

-- Gives the jobs to the holder, and returns how many of them are to run.
function claim.hold(queue, ids)
  local bodies = redis.call('HMGET', K.jobs, unpack(ids))
  local states = redis.call('HMGET', K.states, unpack(ids))
  local entry = request.holder .. ' ' .. queue
  local held, held_bodies, held_states, running, n = {}, {}, {}, {}, 0
  for i = 1, #ids do
    local id, state = ids[i], states[i]
    local job = state and cjson.decode(state)
    if bodies[i] and not (job and flows.stopped(job)) then
      n = n + 1
      held[n], held_bodies[n], running[2 * n - 1], running[2 * n] = id, bodies[i], id, entry
      if state then
        held_states[#held_states + 1] = n - 1
        held_states[#held_states + 1] = state
      end
    else
      job = job or {id = id, queue = queue}
      if not bodies[i] and not job.cancelled then claim.bodiless[#claim.bodiless + 1] = id end
      claim.drop(job)
    end
  end
  if n > 0 then
    mark_running(running)
    count(queue, 'running', n)
    claim.groups[#claim.groups + 1] = {queue, held, held_bodies, held_states}
  end
  return n
end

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
  if #ids > 0 then claim.hold(queue, ids) end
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
