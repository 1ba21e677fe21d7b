-- Why a claim cannot take a job from a parked line, and what its guards keep for it meanwhile.

local admission = require('guards.admission')
local call = require('base.call')

-- A refusal that ends within this time is brief.
local BRIEF = 1000
local TIME_TO_CLAIM = 15 -- About how many milliseconds an idle worker needs to come for a job.

local refusals = {}

-- The first guard that has no room for this job, as {position, guard}, and when the refusal
-- `ends_at` if that is known. A brief one also has `claim_by`: the time by which it will have
-- ended, and a worker will have come for the job.
function refusals.first(asked, job, line)
  for position, guard in ipairs(asked) do
    local room, more_at, is_reserved = admission.room(guard, job, line.name)
    if room < 1 then
      local refusal = {position = position, guard = guard}
      if guard.state == 'open' or is_reserved then return refusal end
      refusal.ends_at = more_at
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
function refusals.settle_reservations(asked, line, brief_refusal)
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

return refusals
