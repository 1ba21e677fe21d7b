-- The one way in which a job waits: at a gate, until a time, or both.
--
-- A gate is named `kind:name`, after whatever will let the job through: a lock, a workflow, or a
-- line that guards hold up. Its jobs are 'waiting', in the order of their ranks. A job with only a
-- time is 'delayed'. deadlines.lua acts on the times.
--
-- All gates share the sorted set `waiting`. A member is the gate, a newline, the rank and the id.

local counters = require('base.counters')
local deadlines = require('core.deadlines')
local jobs = require('core.jobs')
local keys = require('base.keys')

local waits = {}

-- The range of a gate's members, for the commands that take one. '\v' comes right after '\n'.
local function bounds(gate)
  return '[' .. gate .. '\n', '(' .. gate .. '\v'
end

-- `rank` is a whole number, or text that sorts as it should.
function waits.member(gate, rank, id)
  if type(rank) == 'number' then rank = string.format('%014d', rank) end
  return gate .. '\n' .. rank .. id
end

function waits.id_of(member)
  return string.sub(member, -jobs.ID_LENGTH)
end

function waits.length(gate)
  return redis.call('ZLEXCOUNT', keys.waiting, bounds(gate))
end

-- The first members at a gate.
function waits.front(gate, most)
  local from, to = bounds(gate)
  return redis.call('ZRANGEBYLEX', keys.waiting, from, to, 'LIMIT', 0, most)
end

-- Has the job wait, and saves it. It goes on by itself at `until_time`, if there is one. At a gate
-- it expires if one of its deadlines comes first.
function waits.park(job, gate, rank, until_time)
  jobs.enter(job, gate and 'waiting' or 'delayed')
  counters.add(job.queue, job.state, 1)
  if gate then
    job.gate, job.rank = gate, rank
    redis.call('ZADD', keys.waiting, 0, waits.member(gate, rank, job.id))
    if gate == job.lock then require('watching.holdups').note_key(gate) end
    until_time = math.min(until_time or math.huge, deadlines.of(job))
  end
  if until_time < math.huge then deadlines.set_timer(job, until_time) end
  jobs.save(job)
end

-- Takes a ready, delayed or waiting job from where it is. The caller moves it on, or ends it.
function waits.leave(job)
  if job.state == 'ready' then return require('ready.ready').remove(job) end
  counters.add(job.queue, job.state, -1)
  deadlines.clear_timer(job)
  if not job.gate then return end
  redis.call('ZREM', keys.waiting, waits.member(job.gate, job.rank, job.id))
  if string.find(job.gate, '^parked:') then require('base.visits').touch(job.gate) end
  job.gate, job.rank = nil, nil
end

-- The same, given a member. Returns its job, unless Redis has evicted the job's record.
function waits.let_through(member)
  local job = jobs.load(waits.id_of(member))
  if job and job.gate and waits.member(job.gate, job.rank, job.id) == member then
    waits.leave(job)
    return job
  end
  redis.call('ZREM', keys.waiting, member)
  return nil
end

-- The jobs of these members, which go on waiting. A member that has lost its record is dropped.
function waits.jobs_at(members)
  local ids, found = {}, {}
  for i, member in ipairs(members) do ids[i] = waits.id_of(member) end
  for i, stored in ipairs(ids[1] and redis.call('HMGET', keys.records, unpack(ids)) or {}) do
    local job = stored and cjson.decode(stored)
    if job and job.gate and waits.member(job.gate, job.rank, job.id) == members[i] then
      found[#found + 1] = job
    else
      redis.call('ZREM', keys.waiting, members[i])
    end
  end
  return found
end

-- `leave` for many jobs of one line. The caller has the line visited.
function waits.leave_together(group)
  local members = {}
  for i, job in ipairs(group) do
    members[i], job.gate, job.rank = waits.member(job.gate, job.rank, job.id), nil, nil
    deadlines.clear_timer(job)
  end
  redis.call('ZREM', keys.waiting, unpack(members))
  counters.add(group[1].queue, 'waiting', -#group)
end

-- Lets the first job at a gate through, and returns it, or nil if none waits.
function waits.wake(gate)
  local member = waits.front(gate, 1)[1]
  if not member then return nil end
  return waits.let_through(member) or waits.wake(gate)
end

return waits
