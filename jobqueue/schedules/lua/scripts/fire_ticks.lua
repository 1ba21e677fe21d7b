-- Stores the jobs of some ticks and moves their schedules on, each tick in one step.
--
-- request  groups  one for each job, in order; see core/placing.lua. Their bodies follow.
--                  `holder` is the job that has its unique key in another partition.
--          ticks   each {kind, key, due, next, twins, jobs}, where a job is {position, mark}.
--                  A run by hand has no `due`, and leaves the schedule's next tick alone.
-- reply    JSON: the id of each job that was not stored -> the id of the unique job that stands
--          for it, or '' if the tick was not this caller's to fire

local call = require('base.call')
local frame = require('base.frame')
local marks = require('schedules.marks')
local placing = require('core.placing')
local queues = require('core.queues')
local timetable = require('schedules.timetable')

local request = call.request
local not_stored = {}

local function may_fire(tick, schedule)
  if not schedule then return false end
  if tick.due and (schedule.paused or schedule.next ~= tick.due) then return false end
  return queues.register({schedule.queue}) == nil
end

-- `number` is the job's place among all those of this call.
local function fire_job(tick, schedule, job, number)
  local group = request.groups[number]
  local stands_for_it = group.holder or placing.place({group}, number + 1)[group.ids[1]]
  not_stored[group.ids[1]] = stands_for_it
  if stands_for_it then
    schedule.skipped[job.position] = call.now
  else
    schedule.last[job.position] = call.now
  end
  if job.mark then marks.note_firing(job.mark, tick.key, schedule, tick.next) end
end

local function fire(tick, schedule, jobs_before)
  -- A 0.1.0 worker that has begun on this tick with other arguments has won all of it.
  local lost_at
  for _, twin in ipairs(tick.twins) do lost_at = lost_at or marks.fired_at(twin, schedule) end
  for i, job in ipairs(tick.jobs) do
    local fired_at = lost_at or job.mark and marks.fired_at(job.mark, schedule)
    if fired_at then
      schedule.last[job.position] = fired_at
    else
      fire_job(tick, schedule, job, jobs_before + i)
    end
  end
  if not lost_at then
    for _, twin in ipairs(tick.twins) do marks.pass(twin, tick.next) end
  end
  schedule.next = tick.next or schedule.next
  timetable.save(tick.kind, tick.key, schedule)
end

return frame.once(function()
  for _, group in ipairs(request.groups) do not_stored[group.ids[1]] = '' end
  local jobs_before = 0
  for _, tick in ipairs(request.ticks) do
    local schedule = timetable.read(tick.kind, tick.key)
    if may_fire(tick, schedule) then fire(tick, schedule, jobs_before) end
    jobs_before = jobs_before + #tick.jobs
  end
  return not_stored
end)
