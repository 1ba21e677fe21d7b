-- Lanes: the lines in which jobs wait for something other than time or a free worker.
--
-- A lane is named `kind:name`. All lanes share the sorted set `waiting`. A member is the lane,
-- a newline, a place and an id, so members sort by lane and then by place.

local counters = require('base.counters')
local jobs = require('core.jobs')
local keys = require('base.keys')

local lanes = {}

-- The range of a lane's members, for the commands that take one. '\v' comes right after '\n'.
local function bounds(lane)
  return '[' .. lane .. '\n', '(' .. lane .. '\v'
end

-- `place` is a whole number, or text that sorts as it should.
function lanes.member(lane, place, id)
  if type(place) == 'number' then place = string.format('%014d', place) end
  return lane .. '\n' .. place .. id
end

function lanes.id_of(member)
  return string.sub(member, -jobs.ID_LENGTH)
end

function lanes.length(lane)
  return redis.call('ZLEXCOUNT', keys.waiting, bounds(lane))
end

function lanes.front(lane, most)
  local from, to = bounds(lane)
  return redis.call('ZRANGEBYLEX', keys.waiting, from, to, 'LIMIT', 0, most)
end

-- Puts a job in a lane. If it has a deadline, an alarm fails it then.
function lanes.park(job, lane, place)
  job.parked = lanes.member(lane, place, job.id)
  redis.call('ZADD', keys.waiting, 0, job.parked)
  local deadline = math.min(job.expires or math.huge, job.start_by or math.huge)
  if deadline < math.huge then require('core.delayed').set_alarm(job, deadline) end
  counters.add(job.queue, 'waiting', 1)
  jobs.save(job)
end

-- Takes a job out of its lane. The caller moves it on, and so saves it.
function lanes.unpark(job)
  redis.call('ZREM', keys.waiting, job.parked)
  local guarded_line = string.match(job.parked, '^parked:[^\n]+')
  if guarded_line then require('base.visits').touch(guarded_line) end
  if job.expires or job.start_by then require('core.delayed').clear_alarm(job) end
  job.parked = nil
  counters.add(job.queue, 'waiting', -1)
end

-- The same, given a member. Returns its job, unless Redis has evicted the job's record.
function lanes.let_out(member)
  local job = jobs.load(lanes.id_of(member))
  if job.parked == member then
    lanes.unpark(job)
    return job
  end
  redis.call('ZREM', keys.waiting, member)
  return nil
end

return lanes
