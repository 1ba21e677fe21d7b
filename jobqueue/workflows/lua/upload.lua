-- Storing a new workflow. Its envelopes come in order, each after the workflow that it belongs to.
--
-- A large one comes in several calls, each with `request.upload`: {root, part, is_last}. Nothing
-- runs until the last part has arrived, and a workflow whose producer falls silent is removed.

local call = require('base.call')
local flows = require('workflows.flows')
local frame = require('base.frame')
local keys = require('base.keys')
local waits = require('core.waits')
local wakeups = require('base.wakeups')

local ABANDON_AFTER_SECONDS = 3600

local upload = {}

-- Whether a workflow that these groups add to has been cancelled and removed.
local function adds_to_a_removed_workflow(groups)
  local arriving = {}
  for _, group in ipairs(groups) do
    if group.flow and not arriving[group.flow] and not flows.get(group.flow) then return true end
    for _, id in ipairs(group.kind and group.ids or {}) do arriving[id] = true end
  end
  return false
end

-- Returns a rejection unless this is the part that the workflow needs next.
function upload.check(part, groups)
  local root = flows.get(part.root) or {parts = 0}
  if root.stopped or adds_to_a_removed_workflow(groups) then
    return frame.reject('GONE', 'the workflow was cancelled while it was being dispatched')
  end
  if part.part - 1 ~= root.parts then
    return frame.reject('GONE', 'Redis lost part of the workflow while it was being dispatched')
  end
  return nil
end

-- A workflow takes its name only once it is whole, since its producer may die before that. Returns
-- the id of another that has taken the name meanwhile, and then cancels this one.
local function take_name(root)
  local naming, option = require('keyed.naming'), root.once
  local first = naming.find(option)
  root.once = nil
  if first then root.stopped = true else naming.give(root, option) end
  return first
end

-- Notes that a part has been stored, and after the last sets the workflow going. Returns what
-- `take_name` does.
function upload.note_part(part)
  local root, first = flows.get(part.root), nil
  if part.is_last then
    first = root.once and take_name(root)
    root.opens_at = root.at or call.after(root.delay or 0)
    root.parts, root.abandon_at, root.at, root.delay = nil, nil, nil, nil
    -- A worker has to learn of the timer, if the workflow starts later.
    for _, queue in ipairs(call.request.queues) do wakeups.set(queue, true) end
  else
    -- An outbox's relay resumes an upload for as long as its receipt is remembered.
    local seconds = call.request.remember or ABANDON_AFTER_SECONDS
    root.parts, root.abandon_at = part.part, call.now + seconds * 1000
  end
  flows.touch(root)
  return first
end

-- Gives a job or a nested workflow the next position in the workflow around it.
local function join(member, flow_id)
  local flow = flows.get(flow_id)
  flow.total = flow.total + 1
  member.flow, member.position = flow_id, flow.total
  flows.touch(flow)
  local name = member.kind or require('core.activity').name_of({id = member.id})
  require('workflows.roster').add_member(flow, member.id, name)
  -- A workflow is named after its first job.
  while flow and not flow.name and not member.kind do
    flow.name = name
    flows.touch(flow)
    flow = flow.flow and flows.get(flow.flow)
  end
end

function upload.add_workflows(group)
  for _, id in ipairs(group.ids) do
    local flow = {id = id, kind = group.kind, callbacks = {}, created_at = call.now}
    flow.total, flow.released, flow.succeeded, flow.failed, flow.cancelled = 0, 0, 0, 0, 0
    for field, value in pairs(group.state or {}) do flow[field] = value end
    flows.touch(flow)
    if group.flow then
      join(flow, group.flow)
      flow.parked = waits.member('flow:' .. flow.flow, flow.position, id)
      redis.call('ZADD', keys.waiting, 0, flow.parked)
    else
      flow.at, flow.delay, flow.once = group.at, group.delay, group.once
      if not call.request.upload then upload.note_part({root = id, is_last = true}) end
    end
  end
end

function upload.add_job(job, group)
  if group.callback then
    local flow = flows.get(group.flow)
    job.callback_of, flow.callbacks[group.callback] = flow.id, job.id
    if job.results then require('workflows.results').count_reader(job, 1) end
    flows.touch(flow)
    waits.park(job, 'callback:' .. flow.id, 0)
  else
    join(job, group.flow)
    waits.park(job, 'flow:' .. job.flow, job.position)
  end
end

return upload
