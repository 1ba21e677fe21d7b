-- A claim takes jobs from a parked line. They pass their guards at that moment, when a slot is
-- free for them, or else the line goes back to wait at the guard that refuses it.

local admission = require('guards.admission')
local call = require('base.call')
local guards = require('guards.guards')
local jobs = require('core.jobs')
local keys = require('base.keys')
local lanes = require('core.lanes')
local lines = require('ready.lines')
local parked = require('guards.parked')
local saving = require('guards.saving')
local visits = require('base.visits')
local waiting = require('guards.waiting')

-- A refusal that ends within this time is brief.
local BRIEF = 1000
local TIME_TO_CLAIM = 15 -- About how many milliseconds an idle worker needs to come for a job.

local claiming = {}

-- The line's guards. There are none to pass if its jobs have to ask anew.
local function guards_of(line)
  if parked.is_outdated(line) then return {} end
  local asked = {}
  for i, spec in ipairs(line.guards) do asked[i] = guards.get(spec.lane, spec) end
  return asked
end

-- The first guard that has no room for this job, as {position, guard}. A brief refusal also has
-- `claim_by`: the time by which it will have ended, and a worker will have come for the job.
local function first_refusal(asked, job, line)
  for position, guard in ipairs(asked) do
    local room, more_at, is_promised_away = admission.room(guard, job, line.name)
    if room < 1 then
      local refusal = {position = position, guard = guard}
      if guard.state == 'open' or is_promised_away then return refusal end
      -- Nobody knows when a Concurrency slot comes free, so that wait counts as brief.
      local ends_at = more_at or call.now + BRIEF
      if ends_at <= call.now + BRIEF then refusal.claim_by = ends_at + TIME_TO_CLAIM end
      return refusal
    end
  end
  return nil
end

-- The line has had its turn, so what was promised to it is free again. But through a
-- `brief_refusal` it keeps the promises of the guards before the one that refuses. Else two busy
-- guards might never have room for it at the same moment.
local function settle_promises(asked, line, brief_refusal)
  for position, guard in ipairs(asked) do
    if guard.promise and guard.promise.line == line.name then
      if brief_refusal and position < brief_refusal.position then
        guard.promise.lapses_at, guard.promise.room = brief_refusal.claim_by, 1
      else
        guard.promise = nil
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
  return lanes.front(line.name, most)
end

-- What the guards need to know of a member, without reading its record.
local function outline(line, member)
  if not line.is_last_try then return {retried = line.retried} end
  return {retried = line.retried, tries_left = 1, failed_call_at = parked.read_place(line, member)}
end

-- Takes up to `most` jobs and returns their ids. Also returns 1 if a slot is saved for the line.
function claiming.take(line, most)
  local asked, starting, ids = guards_of(line), {}, {}
  local contested = asked[1] and waiting.contested_guard(line)
  if contested then most = 1 end
  for _, guard in ipairs(asked) do
    local room = admission.room(guard, {retried = line.retried}, line.name)
    most = math.min(most, math.max(1, room))
  end
  local refusal
  -- One more than is wanted: if a guard would refuse that one, the line goes back to wait at once.
  for _, member in ipairs(next_members(line, asked, most + 1)) do
    refusal = first_refusal(asked, outline(line, member), line)
    if refusal or #ids == most or call.budget.bytes <= 0 then break end
    local job = lanes.let_out(member)
    if job then
      if asked[1] then admission.take(job, asked) end
      job.line, starting[#starting + 1], ids[#ids + 1] = line.name, job, job.id
      call.budget.bytes = call.budget.bytes - redis.call('HSTRLEN', keys.jobs, job.id)
    end
  end
  jobs.save_all(starting)
  visits.touch(line.name)
  call.budget.items = call.budget.items - 1

  local brief_refusal
  if ids[1] then
    lines.count_running(line, #ids)
  elseif refusal and refusal.claim_by then
    brief_refusal = refusal
  end
  settle_promises(asked, line, brief_refusal)
  if refusal then waiting.wait_at(line, refusal.guard) end
  if contested and not refusal then waiting.rejoin(line, contested) end
  if not brief_refusal then return ids, 0 end
  return ids, saving.begin(line, refusal.guard, refusal.claim_by)
end

return claiming
