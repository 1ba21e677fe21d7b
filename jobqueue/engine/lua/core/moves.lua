-- Sending a job on its way to a worker: now, or at a later time. Each move saves the job.

local call = require('base.call')
local counters = require('base.counters')
local jobs = require('core.jobs')
local ready = require('ready.ready')

local moves = {}

-- Two deadlines count from the moment when the job is first due: `expires`, for its retries, and
-- `start_by`, for its first start. The options behind them are `retry_for` and `expires`.
local function start_deadlines(job, due)
  if job.retry_for and not job.expires then
    job.expires = math.max(due, call.now) + job.retry_for
  end
  if job.start_within and not job.start_by then job.start_by = due + job.start_within end
end

-- The job joins its queue: at the back, unless `side` is 'front'.
function moves.make_ready(job, side)
  start_deadlines(job, call.now)
  if job.overrunning then return require('core.lanes').park(job, 'overrun:' .. job.id, 0) end
  if (job.crashes or 0) >= jobs.CRASHES_TO_ISOLATE then
    return require('guards.parked').park_suspect(job)
  end
  ready.add(job, side)
end

function moves.run_at(job, due)
  start_deadlines(job, due)
  if due <= call.now then return moves.make_ready(job) end
  counters.add(job.queue, 'delayed', 1)
  require('core.delayed').set_alarm(job, due)
  jobs.save(job)
end

return moves
