-- What workers and operators do for jobs that wait. Each action may be repeated.
--
-- request  action   'deliver' a `signal` to the job `id`; have a `watcher` 'watch' the job or
--                   workflow `id`; or have the job `watcher` 'stop_watching' the workflow `id`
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

function actions.watch()
  local flow = flows.get(request.id)
  local child = flow or jobs.find(request.id)
  if not child or child.moving then return false end
  if not children.add_watcher(child, request.watcher) then return true end
  if flow then flows.touch(flow) else jobs.save(child) end
  local outcome = child.outcome or (child.state == 'failed' and not child.timer and 'failed')
  if outcome then children.tell(child, outcome, {request.watcher}) end
  return true
end

function actions.stop_watching()
  return children.stop_watching(request.id, request.watcher)
end

return frame.run(function()
  frame.even_when_full()
  return actions[request.action]() and 1 or nil
end)
