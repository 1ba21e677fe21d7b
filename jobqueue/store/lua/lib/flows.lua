-- Workflows. A chain or a batch keeps its members, jobs or other workflows, in its lane, and
-- lets them out one by one or all at once. Members report back how they ended.
--
-- A workflow is `parked` until its turn in the workflow around it, and `open` once it has
-- started. `stopped` means cancelled, which a chain also is when it reaches its `cut` link.
-- include: jobs

local LINGER = 3600000 -- a finished workflow's summary stays this long
local VISIT_COST = 3 -- visiting a nested workflow takes about as long as moving this many jobs

local flows = {}
local cached = {}

function flows.get(id)
  cached[id] = cached[id] or read(K.flows, id)
  return cached[id]
end

-- The record is saved by the visit that this asks for.
function flows.touch(flow)
  cached[flow.id] = flow
  lanes.touch('flow:' .. flow.id)
end

-- Whether any workflow around this member has been stopped.
function flows.stopped(member)
  local flow = member.flow and flows.get(member.flow)
  return flow and (flow.stopped or flows.stopped(flow)) or false
end

-- `outcome` is 'succeeded', 'failed' or 'cancelled', or nil when a failed member runs again.
function flows.report(member, outcome)
  local flow = member.flow and flows.get(member.flow)
  if not flow or member.reported == outcome then return end
  if member.reported then flow[member.reported] = flow[member.reported] - 1 end
  if outcome then flow[outcome] = flow[outcome] + 1 end
  if outcome == 'cancelled' and flow.kind == 'chain' then
    flow.cut = math.min(flow.cut or member.position, member.position)
  end
  member.reported = outcome
  flows.touch(flow)
end

-- Returns whether the budget ran out first.
local function let_out(flow, lane, room, stopped)
  if room == 0 or budget.items <= 0 then return room > 0 end
  local last = flow.released + room
  for _, member in ipairs(lanes.front(lane, math.min(room, budget.items))) do
    if budget.items <= 0 then break end
    local id = string.sub(member, -ID_LENGTH)
    local inner = flows.get(id)
    if inner then
      redis.call('ZREM', K.waiting, member)
      inner.parked, inner.open = nil, not (stopped or inner.stopped)
      flows.touch(inner)
    else
      local job = jobs.let_out(member)
      if job and not stopped then
        jobs.make_ready(job, 'RPUSH')
      else
        jobs.finish(job or {id = id, flow = flow.id, position = flow.released + 1}, 'cancelled')
      end
    end
    flow.released, budget.items = flow.released + 1, budget.items - (inner and VISIT_COST or 1)
  end
  return budget.items <= 0 and flow.released < last
end

local function call_back(flow, name, run)
  local id = flow.callbacks[name]
  local job = id and read(K.states, id)
  flow.callbacks[name] = nil
  if not job then return end
  jobs.unpark(job)
  if run then jobs.make_ready(job, 'RPUSH') else jobs.finish(job, 'cancelled') end
end

-- Until its turn, a workflow may still be arriving, and the lane around it still lists it.
local function outcome_of(flow, stopped)
  if flow.parked or not (flow.open or stopped) then return nil end
  if flow.kind == 'chain' and flow.failed > 0 then return 'failed' end
  if flow.succeeded + flow.failed + flow.cancelled < flow.total then return nil end
  if flow.failed > 0 then return 'failed' end
  return (stopped or flow.cancelled > 0) and 'cancelled' or 'succeeded'
end

-- A failed workflow has no running member that would notice a cancellation further out, so the
-- workflow around it keeps it on a list.
local function note_stall(flow, is_stalled)
  if is_stalled and flow.flow then
    flow.stalled = lanes.join('stalled:' .. flow.flow, flow.position, flow.id)
  elseif flow.stalled then
    redis.call('ZREM', K.waiting, flow.stalled)
    flow.stalled = nil
  end
end

-- Returns whether the budget ran out first.
local function stop_stalled(flow)
  local most = math.max(0, math.ceil(budget.items / VISIT_COST))
  local ids = lanes.ids(lanes.front('stalled:' .. flow.id, most + 1))
  for i = 1, math.min(#ids, most) do
    local inner = flows.get(ids[i])
    note_stall(inner, false)
    flows.touch(inner)
    budget.items = budget.items - VISIT_COST
  end
  return #ids > most
end

local function conclude(flow, outcome)
  flow.outcome = outcome
  flows.report(flow, outcome)
  note_stall(flow, outcome == 'failed' and not flow.stopped)
  if flow.failed > 0 then call_back(flow, 'catch', true) end
  local over = outcome == 'succeeded' or outcome == 'cancelled'
  if over then
    call_back(flow, 'then', outcome == 'succeeded')
    call_back(flow, 'catch', false)
    flow.forget_at = flow.flow and now or now + LINGER
  end
  if outcome then call_back(flow, 'always', flow.open) end
end

function lanes.owners.flow(lane)
  local flow = flows.get(string.sub(lane, #'flow:' + 1))
  if not flow then return nil end
  if flow.opens_at and now >= flow.opens_at and not flow.stopped then flow.open = true end
  if flow.abandon_at and now >= flow.abandon_at then flow.stopped = true end
  if flow.open and flow.cut and flow.succeeded + 1 >= flow.cut then flow.stopped = true end
  local stopped = flow.stopped or flows.stopped(flow)
  flow.stopped = stopped or nil

  local room = 0
  if stopped or (flow.open and flow.kind == 'batch') then
    room = lanes.length(lane)
  elseif flow.open and flow.released == flow.succeeded then
    room = 1
  end
  local has_more = let_out(flow, lane, room, stopped) or (stopped and stop_stalled(flow))
  if not flow.forget_at then conclude(flow, outcome_of(flow, stopped)) end

  if flow.forget_at and now >= flow.forget_at then
    redis.call('HDEL', K.flows, flow.id)
    return nil
  end
  write(K.flows, flow.id, flow)
  if has_more then return now end
  return flow.forget_at or (not flow.open and not stopped and (flow.abandon_at or flow.opens_at))
end
