-- Jobs pass to the calling holder, and leave it, by a few commands for a whole batch.
--
-- The hash `running` maps each held job to its holder, its queue, the time at which it became
-- ready and how long it then waited, with spaces between them.
--
-- `call.memory.given` has what the holder has been given: each {queue, ids, bodies, records, ready
-- times, notes}. Since most jobs have no record, `records` alternates a position in `ids`, from 0,
-- and that job's record. `notes` is alike. `call.memory.bodiless` has the ids of jobs whose bodies
-- Redis has lost.

local call = require('base.call')
local counters = require('base.counters')
local jobs = require('core.jobs')
local keys = require('base.keys')

-- A batch's fields and values, past which a table is the faster kind of hash.
local SMALL_HASH = 64
-- One byte longer than Redis's default `hash-max-listpack-value`.
local LONG_FIELD = string.rep('-', 65)
local MOST_NOTES_GIVEN = 64

local holding = {}

local function read_entry(entry)
  local holder, queue, ready_at, waited = string.match(entry or '', '^([^ ]+) ([^ ]+) (%d+) (%S+)$')
  return holder, queue, tonumber(ready_at), holder and ready_at + waited
end

-- Redis keeps a small hash as a list, and searches all of it for each field. One long field,
-- however briefly it is there, turns it into a table, which is faster for a large batch.
local function mark_running(fields)
  local is_large = #fields > SMALL_HASH
  if is_large then redis.call('HSET', keys.running, LONG_FIELD, '') end
  redis.call('HSET', keys.running, unpack(fields))
  if is_large then redis.call('HDEL', keys.running, LONG_FIELD) end
end

local function may_start(job)
  return not (jobs.is_too_late(job) or require('core.cancelling').is_called_off(job))
end

-- Ends a job that has left its queue and is not to run. That may make others ready.
local function pass_over(job, has_body)
  call.memory.passed_over.any = true
  if job.line then require('ready.lines').stopped_running({job}) end
  if job.guards then require('guards.admission').free(job, 'unstarted') end
  if has_body then return require('core.failures').expire(job) end
  table.insert(call.memory.bodiless, job.id)
  require('core.ending').finish({job}, 'cancelled')
end

-- A job that resumes reads its notes first. If they are few, they spare it that call.
local function add_notes(given, position, job)
  if not job.has_journal or call.budget.bytes <= 0 then return end
  local key = require('core.notes').key_of(job.id)
  if redis.call('HLEN', key) > MOST_NOTES_GIVEN then return end
  local fields, length = redis.call('HGETALL', key), #given
  for i = 2, #fields, 2 do call.budget.bytes = call.budget.bytes - #fields[i] end
  given[length + 1], given[length + 2] = position, fields
end

-- Gives the holder these jobs, which have just left their queue, except those not to be run. By id,
-- `call.memory.ready_at` says when each became ready, and `call.memory.unsaved` has any record that
-- the caller has changed.
function holding.give(queue, ids)
  if #ids == 0 then return end
  local bodies = redis.call('HMGET', keys.jobs, unpack(ids))
  local stored = redis.call('HMGET', keys.records, unpack(ids))
  local given_ids, given_bodies, given_records, times, notes = {}, {}, {}, {}, {}
  local running, changed, ready_at, unsaved = {}, {}, call.memory.ready_at, call.memory.unsaved
  local count, entry, last_time = 0, nil, nil
  for i = 1, #ids do
    local id = ids[i]
    local job = unsaved[id] or (stored[i] and cjson.decode(stored[i]))
    if bodies[i] and (not job or may_start(job)) then
      if job then
        jobs.enter(job, 'running')
        local record, length = jobs.encode(job), #changed
        given_records[length + 1], given_records[length + 2] = count, record
        changed[length + 1], changed[length + 2], unsaved[id] = id, record, nil
        add_notes(notes, count, job)
      end
      local time = ready_at[id] or call.now
      if time ~= last_time then
        last_time = time
        entry = string.format('%s %s %d %d', call.request.holder, queue, time, call.now - time)
      end
      count = count + 1
      given_ids[count], given_bodies[count], times[count] = id, bodies[i], time
      running[2 * count - 1], running[2 * count] = id, entry
    else
      pass_over(job or jobs.bare(id, queue), bodies[i])
    end
  end
  if count == 0 then return end
  mark_running(running)
  if changed[1] then redis.call('HSET', keys.records, unpack(changed)) end
  counters.add(queue, 'running', count)
  table.insert(call.memory.given, {queue, given_ids, given_bodies, given_records, times, notes})
end

-- Those of these jobs that the holder still has, in order. The table `ready_times`, if there is
-- one, gets when each became ready.
function holding.held(ids, ready_times)
  if #ids == 0 then return {} end
  local entries = redis.call('HMGET', keys.running, unpack(ids))
  local stored = redis.call('HMGET', keys.records, unpack(ids))
  local held, last_entry, holder, queue, ready_at, since = {}, nil, nil, nil, nil, nil
  for i = 1, #ids do
    if entries[i] ~= last_entry then
      last_entry, holder, queue, ready_at, since = entries[i], read_entry(entries[i])
    end
    if holder == call.request.holder then
      held[#held + 1] = stored[i] and cjson.decode(stored[i])
        or jobs.bare(ids[i], queue, 'running', ready_at, since)
      if ready_times then ready_times[ids[i]] = ready_at end
    end
  end
  return held
end

-- A job that has no record, if any holder has it.
function holding.find_bare(id)
  local holder, queue, ready_at, since = read_entry(redis.call('HGET', keys.running, id))
  return holder and jobs.bare(id, queue, 'running', ready_at, since)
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
