-- Gathering: jobs that wait for others like them, and then take one slot together.
--
-- 1. A job with `gather`, {group, size, within}, never joins its queue. It is parked in its group's
--    line, which has no guards (guards/parked.lua).
-- 2. The line is offered once it has `size` jobs, or its first has waited for `within`.
-- 3. A claim takes one group. Each of its jobs gets the first one's id as `gather.lead`, by which
--    the worker knows that they share a call.
-- 4. With guards, the group asks as one start. If it is refused it waits in a guarded line, from
--    which groups are again taken whole.
-- 5. Each job is settled by itself. One that is to run `alone` joins its queue like any other.

local admission = require('guards.admission')
local bodies = require('core.bodies')
local call = require('base.call')
local lines = require('ready.lines')
local parked = require('guards.parked')
local waits = require('core.waits')
local wakeups = require('base.wakeups')

-- A call's budget of bytes also bounds a group. With less than this left, the next call takes it.
local BYTES_TO_BEGIN = 3 * 1024 * 1024

local groups = {}

-- For a job that is ready. Returns false if it does not wait for others: it is to run alone, or its
-- last run was cut short.
function groups.park(job)
  local gather = job.gather
  gather.lead = nil
  if gather.alone or job.crashes or job.timed_out or job.cancelling then return false end
  local reason = 'gather:' .. gather.group
  local line = lines.for_job('parked', job, reason)
  line.guards, line.reason, line.group_size, line.within = {}, reason, gather.size, gather.within
  parked.join(line, job, 0)
  return true
end

-- At the line's visit. Returns when its first job will have waited long enough, if it is not yet.
function groups.offer(line, first_parked_at)
  local due = first_parked_at + line.within
  line.offered = line.size >= line.group_size or due <= call.now
  if line.offered then return nil end
  if not call.is_exchange and line.created_at == call.now then
    wakeups.set(line.queue, true) -- So that a worker learns of the timer.
  end
  return due
end

-- The line's next group, as far as its guards could ever admit it, and its start as they see it.
local function next_group(line, asked)
  local group, start = {}, nil
  for _, job in ipairs(waits.jobs_at(waits.front(line.name, line.group_size))) do
    local larger = start and admission.combine(start, job) or job
    if start and admission.too_small(asked, larger) then break end
    group[#group + 1], start = job, larger
  end
  return group, start
end

-- Takes one group, unless `refusal_of(start)` says why not. Returns its jobs, and that refusal.
function groups.take(line, asked, refusal_of)
  local is_spent = call.budget.items <= 0 or call.budget.bytes < BYTES_TO_BEGIN
  if is_spent and call.recall('groups_taken') then -- A call always has room for one.
    call.budget.items = 0
    return {}
  end
  local group, start = next_group(line, asked)
  if not start then return {} end
  line.costs = start.costs
  local refusal = refusal_of(start)
  if refusal then return {}, refusal end

  local ids = {}
  for i, job in ipairs(group) do ids[i], job.gather.lead = job.id, group[1].id end
  for i = #group, math.max(1, bodies.count_that_fit(ids)) + 1, -1 do group[i] = nil end
  waits.leave_together(group)
  call.memory.groups_taken.any = true
  if asked[1] and not admission.too_small(asked, start) then
    admission.take_together(group, asked)
  end
  call.budget.items, line.costs = call.budget.items - #group, nil
  return group
end

return groups
