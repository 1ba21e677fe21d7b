-- Deletes jobs that are ready, delayed or waiting, and stops workflows. Leaves hook jobs alone.
--
-- request  targets  each {id, queue}; a workflow has no queue
--          running  also ask running jobs to stop; see core/cancelling.lua
-- reply    JSON {cancelled, asked, moving}. Those `moving` are being copied to another store.

local call = require('base.call')
local counters = require('base.counters')
local delayed = require('core.delayed')
local ending = require('core.ending')
local flows = require('workflows.flows')
local frame = require('base.frame')
local jobs = require('core.jobs')
local keys = require('base.keys')
local lanes = require('core.lanes')
local lines = require('ready.lines')
local upkeep = require('ready.upkeep')

-- A list is slow to search, so a ready job's entry stays where it is, and a marker says to skip it.
local function cancel_ready(job)
  local line_name = job.line
  ending.finish({job}, 'cancelled')
  jobs.save({id = job.id, queue = job.queue, line = line_name, cancelled = true})
  counters.add(job.queue, 'cancelled', 1)
  upkeep.trim(job.queue, line_name and lines.get(line_name))
end

local asked, moving = 0, 0

local function cancel_job(job)
  if job.failed or job.notice then return false end
  if job.forward_to then
    -- Its copy may have started already, so only that can be cancelled.
    moving = moving + 1
    return false
  end
  if redis.call('HEXISTS', keys.running, job.id) == 1 then
    if call.request.running then
      require('core.cancelling').request(job)
      asked = asked + 1
    end
    return false
  end
  if redis.call('HEXISTS', keys.jobs, job.id) == 0 then return false end
  if job.parked then
    lanes.unpark(job)
    ending.finish({job}, 'cancelled')
  elseif delayed.clear_alarm(job) then
    counters.add(job.queue, 'delayed', -1)
    ending.finish({job}, 'cancelled')
  else
    cancel_ready(job)
  end
  return true
end

local function cancel_flow(flow)
  if not flow or flow.forget_at then return false end
  local was_stopped = flow.stopped
  flow.stopped = true
  flows.touch(flow)
  return not was_stopped
end

return frame.once(function()
  frame.even_when_full()
  local cancelled = 0
  for _, target in ipairs(call.request.targets) do
    local is_cancelled
    if target.queue then
      is_cancelled = cancel_job(jobs.load(target.id, target.queue))
    else
      is_cancelled = cancel_flow(flows.get(target.id))
    end
    if is_cancelled then cancelled = cancelled + 1 end
  end
  return {cancelled = cancelled, asked = asked, moving = moving}
end)
