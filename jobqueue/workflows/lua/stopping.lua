-- Cancelling the members of a stopped workflow that it had let out already.
--
-- It goes through them from the last to the first, over as many calls as that takes. `unswept` is
-- how many are left. A member that is running may finish, and is not retried.

local call = require('base.call')
local flows = require('workflows.flows')
local jobs = require('core.jobs')
local roster = require('workflows.roster')

local stopping = {}

local function stop_member(id)
  local inner = flows.get(id)
  call.budget.items = call.budget.items - (inner and flows.VISIT_COST or 1)
  if inner then return flows.touch(inner) end
  local job = jobs.load(id)
  if not job or job.state == 'running' or job.cancelling then return end
  if job.state ~= 'failed' then return require('core.cancelling').cancel(job) end
  if job.timer then require('core.reviving').give_up(job) end
end

-- Returns whether the budget ran out first.
function stopping.sweep(flow)
  flow.unswept = flow.unswept or flow.released
  if flow.unswept == 0 or not call.has_budget() then return flow.unswept > 0 end
  local first = math.max(1, flow.unswept - call.budget.items + 1)
  local ids = roster.member_ids(flow, first, flow.unswept)
  for i = flow.unswept - first + 1, 1, -1 do
    if not call.has_budget() then break end
    stop_member(ids[i] or '')
    flow.unswept = flow.unswept - 1
  end
  return flow.unswept > 0
end

return stopping
