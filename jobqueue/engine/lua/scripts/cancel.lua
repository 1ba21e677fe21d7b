-- Deletes jobs, and stops workflows. It leaves hook jobs alone, since failures must be announced.
--
-- request  ids      of jobs
--          failed   delete those that have failed, rather than those that have yet to end
--          held     optional: what to ask of those that a holder has; see core/cancelling.lua
--          queue    optional: only those of this queue
--          before   optional: only those that were queued, or have failed, by this time
--          flow     in place of all that, a workflow's id
--          unless_whole  leave that workflow if all its parts have arrived
-- reply    JSON {cancelled, held}: how many have ended, and the ids of those that were asked to.
--          For a workflow {cancelled, is_done}; call again until it is done.

local call = require('base.call')
local cancelling = require('core.cancelling')
local frame = require('base.frame')
local jobs = require('core.jobs')

local request = call.request

-- When it was dispatched, or last came back from a failure.
local function queued_at(job)
  local time = job.dispatched_at or 0
  for _, event in ipairs(job.events or {}) do
    if event.kind == 'retried' or event.kind == 'redriven' then time = event.at end
  end
  return time
end

local function is_selected(job)
  if not job or job.notice or (request.queue and job.queue ~= request.queue) then return false end
  if job.moving then return false end -- Its copy in another store may have started.
  if (job.state == 'failed') ~= (request.failed or false) then return false end
  return (request.failed and job.since or queued_at(job)) <= (request.before or math.huge)
end

local function cancel_jobs()
  local cancelled, held = 0, {}
  for _, id in ipairs(request.ids) do
    local job = jobs.find(id)
    if is_selected(job) and job.state == 'running' then
      if request.held then
        cancelling.request(job, request.held)
        table.insert(held, id)
      end
    elseif is_selected(job) then
      if request.failed then require('core.failures').forget(job) else cancelling.cancel(job) end
      cancelled = cancelled + 1
    end
  end
  return {cancelled = cancelled, held = held}
end

local function cancel_workflow()
  local flows = require('workflows.flows')
  local flow = flows.get(request.flow)
  local is_stoppable = flow and not (flow.stopped or flow.forget_at)
  if request.unless_whole then is_stoppable = is_stoppable and flow.parts end
  if is_stoppable then
    flow.stopped = true
    flows.touch(flow)
  end
  -- What one call cannot cancel is left to a timer, and no worker may be up to act on that.
  require('holders.timers').run_due('^flow:')
  return {cancelled = is_stoppable and 1 or 0, is_done = call.has_budget()}
end

return frame.once(function()
  frame.even_when_full()
  return request.flow and cancel_workflow() or cancel_jobs()
end)
