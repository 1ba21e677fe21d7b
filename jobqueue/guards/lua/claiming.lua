-- A claim takes jobs from a parked line. They pass their guards at that moment, when a slot is
-- free for them, or else the line goes back to wait at the guard that refuses it.

local admission = require('guards.admission')
local bodies = require('core.bodies')
local call = require('base.call')
local guards = require('guards.guards')
local jobs = require('core.jobs')
local keys = require('base.keys')
local lines = require('ready.lines')
local parked = require('guards.parked')
local refusals = require('guards.refusals')
local saving = require('guards.saving')
local visits = require('base.visits')
local waiting = require('guards.waiting')
local waits = require('core.waits')

local LOOK_AHEAD = 50

local claiming = {}

-- The line's guards. There are none to pass if its jobs have to ask anew.
local function guards_of(line)
  if parked.outdated_at(line) <= call.now then return {} end
  local asked = {}
  for i, spec in ipairs(line.guards) do asked[i] = guards.get(spec.id, spec) end
  return asked
end

-- The members to try: the first in line or, if a breaker says so, the newest of those that have the
-- most tries left.
local function next_members(line, asked, most)
  for _, guard in ipairs(asked) do
    if guard.takes_newest and guard.state ~= 'closed' and not line.is_last_try then
      local rank = string.format('%s\n%013d', line.name, line.first_rank)
      local from, to = '(' .. rank .. '\255', '[' .. rank
      return redis.call('ZREVRANGEBYLEX', keys.waiting, from, to, 'LIMIT', 0, most)
    end
  end
  return waits.front(line.name, most)
end

-- What the guards need to know of the line's jobs, or of one member. Only costs need its record.
local function outline(line, member)
  local job = {tries = line.retried and 1 or nil}
  if member and line.is_last_try then
    job.tries_left, job.failed_call_at = 1, parked.read_rank(line, member)
  end
  if member and line.is_weighted then job.costs = (jobs.load(waits.id_of(member)) or {}).costs end
  return job
end

-- A job that can never fit goes to its worker unadmitted, where it asks again and so fails.
local function let_out(member, asked, taken)
  local job = waits.let_through(member)
  if not job then return end
  if asked[1] and not admission.too_small(asked, job) then admission.take(job, asked) end
  bodies.count_that_fit({job.id})
  taken[#taken + 1] = job
end

-- The line's first job costs more than a rate limit has left. That remainder would go unused, so
-- cheaper jobs just behind may pass, if they do not delay the first. Returns whether it had to stop
-- at one that could pass, for lack of a slot.
local function fill_gap(line, asked, refusal, taken, most)
  for _, guard in ipairs(asked) do
    if guards.kind_of(guard.id).keeps_order then return false end
  end
  local first = {costs = line.costs, starts_at = refusal.ends_at}
  if admission.room(refusal.guard, {passes = first}, line.name) < 1 then return false end
  for _, member in ipairs(waits.front(line.name, LOOK_AHEAD)) do
    local job = outline(line, member)
    job.passes = first
    if not refusals.first(asked, job, line) then
      if #taken == most or call.budget.bytes <= 0 then return true end
      let_out(member, asked, taken)
    end
  end
  return false
end

-- Returns up to `most` jobs, and the refusal of the next. The line `is_contested` if others wait at
-- its guard too.
local function take_singly(line, asked, most, is_contested)
  for _, guard in ipairs(asked) do
    most = math.min(most, math.max(1, (admission.room(guard, outline(line), line.name))))
  end
  local taken, refusal = {}, nil
  -- One more than is wanted: if a guard would refuse that one, the line goes back to wait at once.
  for _, member in ipairs(next_members(line, asked, most + 1)) do
    local job = outline(line, member)
    line.costs, refusal = job.costs, refusals.first(asked, job, line)
    if refusal or #taken == most or call.budget.bytes <= 0 then break end
    let_out(member, asked, taken)
  end
  local has_gap = refusal and refusal.guard.spec.weighted and refusal.ends_at and not is_contested
  if has_gap and fill_gap(line, asked, refusal, taken, most) then refusal = nil end
  return taken, refusal
end

-- Fills up to `most` slots. Returns the jobs' ids, for holding.give, and how many slots they take.
-- A slot that is saved for the line counts too.
function claiming.take(line, most)
  local asked = guards_of(line)
  local taken, refusal
  local contested = asked[1] and waiting.contested_guard(line)
  if line.group_size then
    local function refusal_of(start) return refusals.first(asked, start, line) end
    taken, refusal = require('gathering.groups').take(line, asked, refusal_of)
  else
    taken, refusal = take_singly(line, asked, contested and 1 or most, contested)
  end
  local ids, unsaved, ready_at = {}, call.memory.unsaved, call.memory.ready_at
  for i, job in ipairs(taken) do
    job.line, ids[i] = line.name, job.id
    unsaved[job.id], ready_at[job.id] = job, parked.first_parked_at(job)
  end
  visits.touch(line.name)
  call.budget.items = call.budget.items - 1

  local brief_refusal = not ids[1] and refusal and refusal.claim_by and refusal
  if ids[1] then lines.count_running(line, #ids) end
  refusals.settle_reservations(asked, line, brief_refusal)
  if refusal then waiting.wait_at(line, refusal.guard) end
  if contested and not refusal then waiting.rejoin(line, contested) end
  if brief_refusal then return ids, saving.begin(line, refusal.guard, refusal.claim_by) end
  return ids, line.group_size and math.min(1, #ids) or #ids
end

return claiming
