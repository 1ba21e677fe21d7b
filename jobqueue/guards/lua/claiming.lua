-- A claim takes jobs from a parked line. They pass their guards at that moment, when a slot is
-- free for them, or else the line goes back to wait at the guard that refuses it.

local admission = require('guards.admission')
local bodies = require('core.bodies')
local call = require('base.call')
local guards = require('guards.guards')
local keys = require('base.keys')
local lines = require('ready.lines')
local parked = require('guards.parked')
local saving = require('guards.saving')
local visits = require('base.visits')
local waiting = require('guards.waiting')
local waits = require('core.waits')

-- A refusal that ends within this time is brief.
local BRIEF = 1000
local TIME_TO_CLAIM = 15 -- About how many milliseconds an idle worker needs to come for a job.

local claiming = {}

-- The line's guards. There are none to pass if its jobs have to ask anew.
local function guards_of(line)
  if parked.outdated_at(line) <= call.now then return {} end
  local asked = {}
  for i, spec in ipairs(line.guards) do asked[i] = guards.get(spec.id, spec) end
  return asked
end

-- The first guard that has no room for this job, as {position, guard}. A brief refusal also has
-- `claim_by`: the time by which it will have ended, and a worker will have come for the job.
local function first_refusal(asked, job, line)
  for position, guard in ipairs(asked) do
    local room, more_at, is_reserved = admission.room(guard, job, line.name)
    if room < 1 then
      local refusal = {position = position, guard = guard}
      if guard.state == 'open' or is_reserved then return refusal end
      -- Nobody knows when a Concurrency slot comes free, so that wait counts as brief.
      local ends_at = more_at or call.now + BRIEF
      if ends_at <= call.now + BRIEF then refusal.claim_by = ends_at + TIME_TO_CLAIM end
      return refusal
    end
  end
  return nil
end

-- The line has had its turn, so the room that was reserved for it is free again. There is one
-- exception. If a guard has refused it only briefly, the guards before that one keep their room for
-- it meanwhile. Otherwise two busy guards might never have room for it at the same moment.
local function settle_reservations(asked, line, brief_refusal)
  for position, guard in ipairs(asked) do
    if guard.reservation and guard.reservation.line == line.name then
      if brief_refusal and position < brief_refusal.position then
        guard.reservation.lapses_at, guard.reservation.room = brief_refusal.claim_by, 1
      else
        guard.reservation = nil
      end
    end
  end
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

-- What the guards need to know of the line's jobs, or of one member, without reading its record.
local function outline(line, member)
  local job = {tries = line.retried and 1 or nil}
  if member and line.is_last_try then
    job.tries_left, job.failed_call_at = 1, parked.read_rank(line, member)
  end
  return job
end

-- Takes up to `most` jobs and returns their ids, for holding.give. Also returns 1 if a slot is
-- saved for the line.
function claiming.take(line, most)
  local asked, ids = guards_of(line), {}
  local contested = asked[1] and waiting.contested_guard(line)
  if contested then most = 1 end
  for _, guard in ipairs(asked) do
    local room = admission.room(guard, outline(line), line.name)
    most = math.min(most, math.max(1, room))
  end
  local refusal
  -- One more than is wanted: if a guard would refuse that one, the line goes back to wait at once.
  for _, member in ipairs(next_members(line, asked, most + 1)) do
    refusal = first_refusal(asked, outline(line, member), line)
    if refusal or #ids == most or call.budget.bytes <= 0 then break end
    local job = waits.let_through(member)
    if job then
      if asked[1] then admission.take(job, asked) end
      local _, parked_at = parked.read_rank(line, member)
      job.line, ids[#ids + 1] = line.name, job.id
      call.memory.unsaved[job.id], call.memory.ready_at[job.id] = job, parked_at
      bodies.count_that_fit({job.id})
    end
  end
  visits.touch(line.name)
  call.budget.items = call.budget.items - 1

  local brief_refusal
  if ids[1] then
    lines.count_running(line, #ids)
  elseif refusal and refusal.claim_by then
    brief_refusal = refusal
  end
  settle_reservations(asked, line, brief_refusal)
  if refusal then waiting.wait_at(line, refusal.guard) end
  if contested and not refusal then waiting.rejoin(line, contested) end
  if not brief_refusal then return ids, 0 end
  return ids, saving.begin(line, refusal.guard, refusal.claim_by)
end

return claiming
