-- Makes a delayed job ready.
--
-- request  id
-- reply    JSON {done}

local call = require('base.call')
local counters = require('base.counters')
local delayed = require('core.delayed')
local frame = require('base.frame')
local jobs = require('core.jobs')
local moves = require('core.moves')

return frame.once(function()
  frame.even_when_full()
  local job = jobs.load(call.request.id)
  if job.is_bare or job.failed or job.parked or job.cancelled then return {done = false} end
  if not delayed.clear_alarm(job) then return {done = false} end
  counters.add(job.queue, 'delayed', -1)
  jobs.add_event(job, 'hurried')
  moves.make_ready(job)
  return {done = true}
end)
