-- Moving a workflow on: letting members out, one by one or all at once, and queueing callbacks.

local call = require('base.call')
local deadlines = require('core.deadlines')
local ending = require('core.ending')
local flows = require('workflows.flows')
local jobs = require('core.jobs')
local keys = require('base.keys')
local moves = require('core.moves')
local records = require('base.records')
local roster = require('workflows.roster')
local waits = require('core.waits')

local LINGER = 3600000 -- A finished workflow's summary stays this long.

local progress = {}

-- Starts the next `room` members, or cancels them if the workflow is stopped.
-- Returns whether the budget ran out first.
local function let_out(flow, room)
  if room == 0 or call.budget.items <= 0 then return room > 0 end
  local last = flow.released + room
  -- The first members were due when the workflow was, however late a worker has come to open it.
  local due = (flow.kind == 'batch' or flow.released == 0) and flow.opens_at or call.now
  for _, member in ipairs(waits.front('flow:' .. flow.id, math.min(room, call.budget.items))) do
    if call.budget.items <= 0 then break end
    local id = waits.id_of(member)
    local inner = flows.get(id)
    if inner then
      redis.call('ZREM', keys.waiting, member)
      inner.parked, inner.open = nil, not (flow.stopped or inner.stopped)
      inner.opens_at = inner.open and due or nil
      flows.touch(inner)
    else
      local job = waits.let_through(member)
      if job and not flow.stopped then
        deadlines.start(job, due)
        moves.make_ready(job)
      else
        -- A job whose record Redis has evicted counts as cancelled, so that the workflow can end.
        ending.finish({job or {id = id, flow = flow.id, position = flow.released + 1}}, 'cancelled')
      end
    end
    flow.released = flow.released + 1
    call.budget.items = call.budget.items - (inner and flows.VISIT_COST or 1)
  end
  return call.budget.items <= 0 and flow.released < last
end

-- Queues a callback, or with `is_due` false deletes it. Either happens once.
local function call_back(flow, name, is_due)
  local id = flow.callbacks[name]
  local job = id and jobs.load(id)
  flow.callbacks[name] = nil
  if not job then return end
  waits.leave(job)
  if is_due then moves.make_ready(job) else ending.finish({job}, 'cancelled') end
end

-- How the workflow has ended, or nil if it has not. One that still waits for its turn has not.
local function outcome_of(flow)
  if flow.parked or not (flow.open or flow.stopped) then return nil end
  if flow.kind == 'chain' and flow.failed > 0 then return 'failed' end
  if flow.succeeded + flow.failed + flow.cancelled < flow.total then return nil end
  if flow.failed > 0 then return 'failed' end
  if flow.stopped or flow.cancelled > 0 then return 'cancelled' end
  return 'succeeded'
end

local function conclude(flow, outcome)
  if flow.waiters and outcome and outcome ~= flow.outcome then
    require('durable.children').tell(flow, outcome)
  end
  flow.outcome = outcome
  flows.report(flow, outcome)
  if flow.failed > 0 then call_back(flow, 'catch', true) end
  -- A failed workflow stays, since retrying its members resumes it.
  if outcome == 'succeeded' or outcome == 'cancelled' then
    call_back(flow, 'then', outcome == 'succeeded')
    call_back(flow, 'catch', false)
    if flow.names then require('keyed.naming').let_expire(flow) end
    flow.forget_at = flow.flow and call.now or call.now + LINGER
  end
  if outcome then call_back(flow, 'always', flow.open) end
end

-- Its upload was abandoned, it has come to a link that was cancelled, or one around it has stopped.
local function must_stop(flow)
  if flow.abandon_at and call.now >= flow.abandon_at then return true end
  if flow.open and flow.cut and flow.succeeded + 1 >= flow.cut then return true end
  return flows.is_stopped(flow)
end

-- How many members may pass the gate now.
local function room_in(flow)
  if flow.stopped or (flow.open and flow.kind == 'batch') then
    return waits.length('flow:' .. flow.id)
  end
  if flow.open and flow.released == flow.succeeded then return 1 end
  return 0
end

function progress.visit(name)
  local flow = flows.get(string.sub(name, #'flow:' + 1))
  if not flow then return nil end
  if flow.opens_at and call.now >= flow.opens_at and not flow.stopped then flow.open = true end
  if must_stop(flow) then flow.stopped = true end

  local has_more = flow.stopped and require('workflows.stopping').sweep(flow)
  has_more = has_more or let_out(flow, room_in(flow))
  if not flow.forget_at then conclude(flow, outcome_of(flow)) end
  if flow.inboxes then
    local news = require('watching.news')
    news.post(flow, news.of_workflow(flow))
  end

  local has_lingered = flow.forget_at and call.now >= flow.forget_at
  if has_lingered and (flow.readers or 0) == 0 and not flow.waiters then
    redis.call('HDEL', keys.flows, flow.id)
    if flow.results == flow.id then require('workflows.results').remove(flow.id) end
    roster.forget(flow)
    return nil
  end
  roster.list(flow)
  records.write(keys.flows, flow.id, flow)
  if has_more then return call.now end
  if has_lingered then return nil end -- It is visited again when a callback or a waiter ends.
  if flow.forget_at or flow.open or flow.stopped then return flow.forget_at end
  return flow.abandon_at or flow.opens_at
end

return progress
