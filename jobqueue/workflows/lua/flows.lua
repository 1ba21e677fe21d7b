-- Workflows' records. A chain or a batch keeps its members, jobs or other workflows, at the gate
-- `flow:ID`. Members report back here how they ended, and progress.lua acts on that.
--
-- A workflow is `parked` until its turn in the workflow around it, and `open` once it has
-- started. `stopped` means cancelled, which a chain also is when it reaches its `cut` link.

local call = require('base.call')
local keys = require('base.keys')
local records = require('base.records')
local visits = require('base.visits')

local flows = {
  VISIT_COST = 3, -- Visiting a nested workflow takes about as long as moving this many jobs.
}

function flows.get(id)
  local loaded = call.memory.flows
  loaded[id] = loaded[id] or records.read(keys.flows, id)
  return loaded[id]
end

-- Has the workflow visited, and so saved, before the call ends.
function flows.touch(flow)
  call.memory.flows[flow.id] = flow
  visits.touch('flow:' .. flow.id)
end

local function around(member)
  return member.flow and flows.get(member.flow)
end

-- Whether any workflow around this member has been stopped.
function flows.is_stopped(member)
  local flow = around(member)
  if not flow then return false end
  return flow.stopped or flows.is_stopped(flow)
end

-- `outcome` is 'succeeded', 'failed' or 'cancelled', or nil when a failed member runs again.
function flows.report(member, outcome)
  local flow = around(member)
  if not flow or member.reported == outcome then return end
  if member.reported then flow[member.reported] = flow[member.reported] - 1 end
  if outcome then flow[outcome] = flow[outcome] + 1 end
  if outcome == 'cancelled' and flow.kind == 'chain' then
    flow.cut = math.min(flow.cut or member.position, member.position)
  end
  require('workflows.roster').note_outcome(member, outcome)
  if outcome == 'succeeded' and flow.results then require('workflows.results').add(member) end
  member.reported = outcome
  flows.touch(flow)
end

return flows
