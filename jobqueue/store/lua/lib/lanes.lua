-- Lanes: the lines in which jobs wait for something other than time or a free worker.
--
-- A lane is named `kind:name`. All share one sorted set, whose members sort by lane, then by
-- place, and end in an id. Some kinds have an owner (a guard, a workflow) that lets jobs out
-- when it is visited: at the end of a call that touched it, or when its timer is due.
-- include: queues

local lanes = {owners = {}}
local touched, is_touched = {}, {}

function lanes.bounds(lane)
  return '[' .. lane .. '\n', '(' .. lane .. '\v'
end

function lanes.join(lane, place, id)
  local member = lane .. '\n' .. string.format('%014.0f', place) .. id
  redis.call('ZADD', K.waiting, 0, member)
  return member
end

function lanes.length(lane)
  return redis.call('ZLEXCOUNT', K.waiting, lanes.bounds(lane))
end

function lanes.ids(members)
  for i, member in ipairs(members) do members[i] = string.sub(member, -ID_LENGTH) end
  return members
end

function lanes.front(lane, most)
  local from, to = lanes.bounds(lane)
  return redis.call('ZRANGEBYLEX', K.waiting, from, to, 'LIMIT', 0, most)
end

function lanes.touch(lane)
  if not is_touched[lane] then
    is_touched[lane] = true
    touched[#touched + 1] = lane
  end
end

-- An owner's visit returns when it wants the next one, if ever. Visits may touch other lanes.
function lanes.visit_touched()
  local i = 1
  while touched[i] do
    local lane = touched[i]
    is_touched[lane], lanes.timers_changed = nil, true
    local again = lanes.owners[string.match(lane, '^%a+')](lane)
    if again then
      redis.call('ZADD', K.timers, math.ceil(again), lane)
    else
      redis.call('ZREM', K.timers, lane)
    end
    i = i + 1
  end
  touched = {}
end
