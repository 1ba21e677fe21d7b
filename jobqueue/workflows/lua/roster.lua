-- The lists of workflows, and of each one's members.
--
-- `workflows:STATE` and `workflows:all` hold the outermost workflows, by when they were created.
-- The list `members:ID` has the id and name of each member, in order. `members:ID:failed` and
-- `members:ID:cancelled` have the positions of those that ended so.

local keys = require('base.keys')

local roster = {}

function roster.state_of(flow)
  if flow.stopped then return 'cancelled' end
  return flow.outcome or (flow.open and 'running' or 'waiting')
end

-- The caller saves the workflow.
function roster.list(flow)
  local state = roster.state_of(flow)
  if flow.flow or flow.listed == state then return end
  if flow.listed then
    redis.call('ZREM', keys['workflows:' .. flow.listed], flow.id)
  else
    redis.call('ZADD', keys['workflows:all'], flow.created_at, flow.id)
  end
  redis.call('ZADD', keys['workflows:' .. state], flow.created_at, flow.id)
  flow.listed = state
end

function roster.add_member(flow, id, name)
  redis.call('RPUSH', keys['members:' .. flow.id], id .. ' ' .. name)
end

function roster.member_ids(flow, first_position, last_position)
  local key = keys['members:' .. flow.id]
  local ids = redis.call('LRANGE', key, first_position - 1, last_position - 1)
  for i, entry in ipairs(ids) do ids[i] = string.match(entry, '^[^ ]*') end
  return ids
end

-- Call it before `member.reported` changes.
function roster.note_outcome(member, outcome)
  local prefix, position = 'members:' .. member.flow .. ':', member.position
  if not position then return end
  if member.reported then redis.call('ZREM', keys[prefix .. member.reported], position) end
  if outcome and outcome ~= 'succeeded' then
    redis.call('ZADD', keys[prefix .. outcome], position, position)
  end
end

function roster.forget(flow)
  local name = 'members:' .. flow.id
  redis.call('UNLINK', keys[name], keys[name .. ':failed'], keys[name .. ':cancelled'])
  if not flow.listed then return end
  redis.call('ZREM', keys['workflows:' .. flow.listed], flow.id)
  redis.call('ZREM', keys['workflows:all'], flow.id)
end

return roster
