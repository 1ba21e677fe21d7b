-- Stores part of a workflow. Nothing runs until the last part has arrived, and a workflow whose
-- producer falls silent before that is removed.
--
-- request  root     the outermost workflow's id
--          part     this call's number, from 1
--          queues   the names used, whose keys are declared
--          members  in order, each after the workflow it belongs to:
--                   {id, flow, kind} for a workflow; {id, flow, queue, retry_for, callback} for
--                   a job, whose body follows in ARGV
--          start    with the last part: {delay} or {at}
-- include: once transition endings

local ABANDON_AFTER = 3600000

local function enlist(member, body)
  local flow = member.flow and flows.get(member.flow)
  if flow then flows.touch(flow) end
  if body then redis.call('HSET', K.jobs, member.id, body) end
  if member.callback then
    flow.callbacks[member.callback], member.flow = member.id, nil
    return jobs.park(member, 'callback:' .. flow.id, 0)
  end
  if flow then
    flow.total = flow.total + 1
    member.position = flow.total
  end
  if body then return jobs.park(member, 'flow:' .. flow.id, member.position) end
  if flow then member.parked = lanes.join('flow:' .. flow.id, member.position, member.id) end
  for _, counter in ipairs({'total', 'released', 'succeeded', 'failed', 'cancelled'}) do
    member[counter] = 0
  end
  member.callbacks, member.created_at = {}, now
  flows.touch(member)
end

-- Whether the whole has been cancelled, or a workflow that this part adds to is gone.
local function is_cancelled()
  local arriving = {}
  for _, member in ipairs(request.members) do
    if member.kind then arriving[member.id] = true end
    if member.flow and not arriving[member.flow] and not flows.get(member.flow) then return true end
  end
  local root = flows.get(request.root)
  return root and root.stopped
end

return once(function() return transition(function()
  if is_cancelled() then
    return reject('GONE', 'the workflow was cancelled while it was being dispatched')
  end
  if request.part ~= ((flows.get(request.root) or {}).parts or 0) + 1 then
    return reject('GONE', 'Redis lost part of the workflow while it was being dispatched')
  end
  local refusal = queues.register(request.queues)
  if refusal then return refusal end
  local offset = 1
  for _, member in ipairs(request.members) do
    if not member.kind then offset = offset + 1 end
    enlist(member, not member.kind and ARGV[offset])
  end
  local root = flows.get(request.root)
  root.parts = not request.start and request.part or nil
  root.abandon_at = not request.start and now + ABANDON_AFTER or nil
  if request.start then
    root.opens_at = request.start.at or after(request.start.delay or 0)
    for _, queue in ipairs(request.queues) do queues.signal(queue) end
  end
  flows.touch(root)
  return {}
end) end)
