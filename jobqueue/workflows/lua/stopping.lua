-- Telling the members of a cancelled workflow that would not notice by themselves.
--
-- Most members find out when they are next claimed or visited. Two kinds are neither: a nested
-- workflow that has stalled on a failure, and a failed job that awaits a redrive.

local call = require('base.call')
local flows = require('workflows.flows')
local jobs = require('core.jobs')
local keys = require('base.keys')
local lanes = require('core.lanes')

local COST = 3 -- Either takes about as long as moving this many jobs.

local stopping = {}

-- A stalled workflow is listed with the one around it, in the lane `stalled:ID`.
function stopping.list_stalled(flow, is_stalled)
  if is_stalled and flow.flow then
    flow.stalled = lanes.member('stalled:' .. flow.flow, flow.position, flow.id)
    redis.call('ZADD', keys.waiting, 0, flow.stalled)
  elseif flow.stalled then
    redis.call('ZREM', keys.waiting, flow.stalled)
    flow.stalled = nil
  end
end

-- Returns whether the budget ran out first.
function stopping.spread(flow)
  local redrives = keys['redrives:' .. flow.id]
  while true do
    local stalled = lanes.front('stalled:' .. flow.id, 1)[1]
    local failed_id = not stalled and redis.call('SRANDMEMBER', redrives)
    if not (stalled or failed_id) then return false end
    if not call.has_budget() then return true end
    call.budget.items = call.budget.items - COST
    if stalled then
      local inner = flows.get(lanes.id_of(stalled))
      stopping.list_stalled(inner, false)
      flows.touch(inner)
    else
      redis.call('SREM', redrives, failed_id)
      local job = jobs.load(failed_id)
      if job.redrive_at then require('core.reviving').give_up(job) end
    end
  end
end

return stopping
