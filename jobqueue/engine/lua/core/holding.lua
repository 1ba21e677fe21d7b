-- Jobs pass to the calling holder, and leave it, by a few commands for a whole batch.
--
-- The hash `running` maps each held job to its holder, a space and its queue.
--
-- `call.memory.given` has what the holder has been given: each {queue, ids, bodies, states, ready
-- times}. Since most jobs have no record, `states` alternates a position in `ids`, from 0, and that
-- job's record. `call.memory.bodiless` has the ids of ready jobs whose bodies Redis has lost.

local call = require('base.call')
local counters = require('base.counters')
local jobs = require('core.jobs')
local keys = require('base.keys')

local TIME_DIGITS = 13
local SMALL_HASH, LONG_FIELD = 64, string.rep('-', 65)

local holding = {}

-- The queue in an entry of `running`, or nil if the job is not this holder's.
function holding.queue_in(entry)
  local prefix = call.request.holder .. ' '
  if entry and string.sub(entry, 1, #prefix) == prefix then
    return string.sub(entry, #prefix + 1)
  end
  return nil
end

-- Redis keeps a small hash as a list, and searches all of it for each field. One long field,
-- however briefly it is there, turns it into a table, which is faster for a large batch.
local function mark_running(fields)
  local is_large = #fields > SMALL_HASH
  if is_large then redis.call('HSET', keys.running, LONG_FIELD, '') end
  redis.call('HSET', keys.running, unpack(fields))
  if is_large then redis.call('HDEL', keys.running, LONG_FIELD) end
end

local function is_in_stopped_workflow(state)
  if not string.find(state, '"flow"', 1, true) then return false end
  return require('workflows.flows').is_stopped(cjson.decode(state))
end

local function pass_over(id, queue, body, state)
  local job = jobs.decode(id, queue, state)
  if not body and not job.cancelled then table.insert(call.memory.bodiless, id) end
  require('core.ending').drop(job)
end

-- When a job that has come from a parked line was first parked.
local function parked_at(state)
  local turn = string.match(state, '"turn":"(%d+)')
  return turn and tonumber(string.sub(turn, 1, TIME_DIGITS))
end

-- An empty text stands for a huge body, which the holder reads with a command of its own.
local function read_bodies(ids)
  local huge = call.recall('huge')
  if not huge then return redis.call('HMGET', keys.jobs, unpack(ids)) end
  local bodies = {}
  for i, id in ipairs(ids) do
    if huge[id] then
      bodies[i] = redis.call('HEXISTS', keys.jobs, id) == 1 and ''
    else
      bodies[i] = redis.call('HGET', keys.jobs, id)
    end
  end
  return bodies
end

-- Gives the holder these jobs, which have just left their queue, except those not to be run.
function holding.give(queue, ids)
  if #ids == 0 then return end
  local bodies = read_bodies(ids)
  local states = redis.call('HMGET', keys.states, unpack(ids))
  local entry = call.request.holder .. ' ' .. queue
  local given_ids, given_bodies, given_states, times, running = {}, {}, {}, {}, {}
  local ready_at, count = call.memory.ready_at, 0
  for i = 1, #ids do
    local id, body, state = ids[i], bodies[i], states[i]
    if body and not (state and is_in_stopped_workflow(state)) then
      if state then
        given_states[#given_states + 1] = count
        given_states[#given_states + 1] = state
        ready_at[id] = parked_at(state) or ready_at[id]
      end
      count = count + 1
      given_ids[count], given_bodies[count], times[count] = id, body, ready_at[id] or call.now
      running[2 * count - 1], running[2 * count] = id, entry
    else
      pass_over(id, queue, body, state)
    end
  end
  if count == 0 then return end
  mark_running(running)
  counters.add(queue, 'running', count)
  table.insert(call.memory.given, {queue, given_ids, given_bodies, given_states, times})
end

-- Those of these jobs that the holder still has, in order.
function holding.held(ids)
  if #ids == 0 then return {} end
  local entries = redis.call('HMGET', keys.running, unpack(ids))
  local states = redis.call('HMGET', keys.states, unpack(ids))
  local held, last_entry, queue = {}, nil, nil
  for i = 1, #ids do
    if entries[i] ~= last_entry then
      last_entry, queue = entries[i], holding.queue_in(entries[i])
    end
    if queue then held[#held + 1] = jobs.decode(ids[i], queue, states[i]) end
  end
  return held
end

-- Takes held jobs from the holder. The caller moves each one on, or ends it.
function holding.take_back(held)
  local ids, by_queue, from_lines = {}, {}, {}
  for i = 1, #held do
    local job = held[i]
    ids[i], by_queue[job.queue] = job.id, (by_queue[job.queue] or 0) + 1
    if job.line then from_lines[#from_lines + 1] = job end
  end
  if ids[1] then redis.call('HDEL', keys.running, unpack(ids)) end
  if from_lines[1] then require('ready.lines').stopped_running(from_lines) end
  for queue, count in pairs(by_queue) do counters.add(queue, 'running', -count) end
end

return holding
