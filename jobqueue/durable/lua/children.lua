-- Jobs and workflows that other jobs wait for.
--
-- Such a child has `waiters`, each {id, queue, key}: a job, its queue and the key of its wait. The
-- child sends each of its outcomes to them as a signal. A job's result is that signal's value. A
-- workflow keeps its results itself, and so stays until its waiters have ended.

local call = require('base.call')
local flows = require('workflows.flows')
local keys = require('base.keys')
local mailbox = require('durable.mailbox')
local notes = require('core.notes')
local records = require('base.records')
local roster = require('workflows.roster')

local MOST_WAITS_READ = 50
-- They are in the child's record, so each makes every call about that child a little longer.
local MOST_WAITERS = 10000
-- An outcome goes to so many waiters at once, with so many bytes of results. Errands tell the rest.
local MOST_TOLD, MOST_BYTES_TOLD = 100, 1024 * 1024
local WAITERS_PER_ERRAND = 500

local children = {}

-- The caller saves the child. Returns whether it has added the waiter. One too many is told so.
function children.add_waiter(child, waiter)
  child.waiters = child.waiters or {}
  for _, known in ipairs(child.waiters) do
    if known.id == waiter.id and known.key == waiter.key then return false end
  end
  if #child.waiters >= MOST_WAITERS then
    local outcome = {state = 'refused', child = child.id, limit = MOST_WAITERS}
    mailbox.post(waiter.id, waiter.queue, {key = waiter.key, outcome = outcome})
    return false
  end
  table.insert(child.waiters, waiter)
  return true
end

-- Returns whether this store has the workflow.
function children.remove_waiter(flow_id, waiter_id)
  local flow, others = flows.get(flow_id), {}
  if not flow then return false end
  for _, waiter in ipairs(flow.waiters or {}) do
    if waiter.id ~= waiter_id then others[#others + 1] = waiter end
  end
  flow.waiters = others[1] and others
  flows.touch(flow)
  return true
end

-- The id of the job that has failed: this one, or a workflow's first.
local function culprit(id)
  local flow = flows.get(id)
  local position = flow and redis.call('ZRANGE', keys['members:' .. id .. ':failed'], 0, 0)[1]
  if not position then return id end
  return culprit(roster.member_ids(flow, position, position)[1])
end

-- An errand goes in its waiters' own queue, which is sure to have a worker.
local function tell_by_errands(waiters, first, signal)
  local lists, filling = {}, {}
  for i = first, #waiters do
    local queue = waiters[i].queue
    if not filling[queue] or #filling[queue] == WAITERS_PER_ERRAND then
      filling[queue] = {}
      lists[#lists + 1] = filling[queue]
    end
    table.insert(filling[queue], waiters[i])
  end
  for _, list in ipairs(lists) do
    mailbox.send_errand(list[1].queue, list[1].id, {signal = signal, waiters = list})
  end
end

-- `state` is 'succeeded', 'failed' or 'cancelled'.
function children.tell(child, state, waiters)
  local outcome, result = {state = state, child = child.id, at = call.now}, nil
  if state == 'failed' then
    outcome.culprit = culprit(child.id)
    outcome.failure = records.read(keys.failed, outcome.culprit)
  elseif state == 'succeeded' and not child.kind then
    result = redis.call('HGET', notes.key_of(child.id), 'result')
      or require('core.activity').name_of(child)
  end
  waiters = waiters or child.waiters
  local told = math.min(#waiters, MOST_TOLD, math.ceil(MOST_BYTES_TOLD / #(result or ' ')))
  for i = 1, told do
    local waiter = waiters[i]
    mailbox.post(waiter.id, waiter.queue, {key = waiter.key, outcome = outcome, value = result})
  end
  tell_by_errands(waiters, told + 1, {outcome = outcome, value = result})
end

-- Lets go of the workflows that a job has waited for. Returns whether that was all of them.
local function let_workflows_go(parent, last_child)
  if last_child > MOST_WAITS_READ then return false end
  for number = 1, last_child do
    local wait, id = unpack(redis.call('HMGET', notes.key_of(parent.id),
      'wait:' .. number, 'child:' .. number))
    local is_workflow = wait and string.find(wait, '^workflow:')
    if is_workflow and not (id and children.remove_waiter(id, parent.id)) then return false end
  end
  return true
end

-- A job that may have children has succeeded or been cancelled.
function children.parent_ended(parent, reason)
  local last_child = tonumber(redis.call('HGET', notes.key_of(parent.id), 'last_child'))
  if last_child and not (reason == 'succeeded' and let_workflows_go(parent, last_child)) then
    mailbox.send_errand(parent.queue, parent.id, {parent = reason})
  end
end

return children
