-- What workers and operators do for jobs that wait. Each action may be repeated.
--
-- request  action   'deliver' a `signal` to the job `id`; 'add_waiter' to the job or workflow `id`;
--                   or 'remove_waiter' from the workflow `id`
--          waiter   {id, queue, key} to add one, and only its id to remove it
-- reply    nil if this store does not have `id`

local call = require('base.call')
local children = require('durable.children')
local flows = require('workflows.flows')
local frame = require('base.frame')
local jobs = require('core.jobs')

local request = call.request
local actions = {}

function actions.deliver()
  return require('durable.mailbox').deliver(request.id, request.signal) == nil
end

function actions.add_waiter()
  local flow = flows.get(request.id)
  local child = flow or jobs.find(request.id)
  if not child or child.moving then return false end
  if not children.add_waiter(child, request.waiter) then return true end
  if flow then flows.touch(flow) else jobs.save(child) end
  local outcome = child.outcome or (child.state == 'failed' and not child.timer and 'failed')
  if outcome then children.tell(child, outcome, {request.waiter}) end
  return true
end

function actions.remove_waiter()
  return children.remove_waiter(request.id, request.waiter)
end

return frame.run(function()
  frame.even_when_full()
  return actions[request.action]() and 1 or nil
end)
