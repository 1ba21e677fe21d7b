-- What the members of a workflow have returned, if it was dispatched with `results=True`.
--
-- Such a workflow, its members and its callbacks have the outermost workflow's id as `results`.
-- The hash `results:ID` holds a job's result under `WORKFLOW:POSITION`. For a nested workflow it
-- holds {id, kind, total} under `WORKFLOW:POSITION:nested`, which leads to the results of its own.

local flows = require('workflows.flows')
local keys = require('base.keys')

local results = {}

function results.key(root_id)
  return keys['results:' .. root_id]
end

function results.field(flow_id, position)
  return flow_id .. ':' .. position
end

-- The member has succeeded. A job's result has been waiting among its notes.
function results.add(member)
  local key, field = results.key(member.results), results.field(member.flow, member.position)
  if member.kind then
    local nested = {id = member.id, kind = member.kind, total = member.total}
    redis.call('HSET', key, field .. ':nested', cjson.encode(nested))
    return
  end
  local result = redis.call('HGET', require('core.notes').key_of(member.id), 'result')
  if result then redis.call('HSET', key, field, result) end
end

function results.remove(root_id)
  redis.call('UNLINK', results.key(root_id))
end

-- A callback may read results at any time, so each workflow around it stays until it has ended.
-- `change` is 1 for a new callback, and -1 for one that has succeeded or been deleted.
function results.count_reader(callback, change)
  local flow = flows.get(callback.callback_of)
  while flow do
    flow.readers = (flow.readers or 0) + change
    flows.touch(flow)
    flow = flow.flow and flows.get(flow.flow)
  end
end

return results
