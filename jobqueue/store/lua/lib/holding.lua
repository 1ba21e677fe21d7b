-- The hot path: jobs pass to a holder, and leave it as successes, by a few commands for a whole
-- batch. Only a job with a state record needs the other libraries.
-- include: queues activity

-- `groups` holds {queue, ids, bodies, states}, where states alternates index and record.
local holding = {groups = {}, bodiless = {}}

-- An entry of `running` is the holder, a space and the queue. Nil if it is another holder's.
function holding.queue_of(entry)
  local prefix = request.holder .. ' '
  if entry and string.sub(entry, 1, #prefix) == prefix then
    return string.sub(entry, #prefix + 1)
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

local function is_stopped(state)
  local job = cjson.decode(state)
  return job.flow and on_demand().flows.stopped(job)
end

local function skip(id, queue, body)
  local job = on_demand().jobs.load(id, queue)
  if not body and not job.cancelled then holding.bodiless[#holding.bodiless + 1] = id end
  on_demand().jobs.drop(job)
end

function holding.take(queue, ids)
  local bodies = redis.call('HMGET', K.jobs, unpack(ids))
  local states = redis.call('HMGET', K.states, unpack(ids))
  local entry = request.holder .. ' ' .. queue
  local held, held_bodies, held_states, running, n = {}, {}, {}, {}, 0
  for i = 1, #ids do
    local id, state = ids[i], states[i]
    if bodies[i] and not (state and is_stopped(state)) then
      n = n + 1
      held[n], held_bodies[n], running[2 * n - 1], running[2 * n] = id, bodies[i], id, entry
      if state then
        held_states[#held_states + 1] = n - 1
        held_states[#held_states + 1] = state
      end
    else
      skip(id, queue, bodies[i])
    end
  end
  if n == 0 then return end
  mark_running(running)
  count(queue, 'running', n)
  holding.groups[#holding.groups + 1] = {queue, held, held_bodies, held_states}
end

function holding.succeed(ids)
  local entries = redis.call('HMGET', K.running, unpack(ids))
  local states = redis.call('HMGET', K.states, unpack(ids))
  local held, tally, last_entry, queue = {}, {}, nil, nil
  for i = 1, #ids do
    if entries[i] ~= last_entry then last_entry, queue = entries[i], holding.queue_of(entries[i]) end
    if queue then
      held[#held + 1] = ids[i]
      local job = states[i] and cjson.decode(states[i])
      if job then on_demand().settle.success(job) end
      if job and job.notice then
        count(queue, 'running', -1)
      else
        tally[queue] = (tally[queue] or 0) + 1
      end
    end
  end
  if #held == 0 then return end
  redis.call('HDEL', K.running, unpack(held))
  redis.call('HDEL', K.jobs, unpack(held))
  for name, succeeded in pairs(tally) do
    count(name, 'running', -succeeded)
    activity.count(name, 'succeeded', succeeded)
  end
end
