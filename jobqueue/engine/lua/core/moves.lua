-- Sending a job on its way to a worker: now, or at a later time. Each move saves the job.

local call = require('base.call')
local cancelling = require('core.cancelling')
local deadlines = require('core.deadlines')
local jobs = require('core.jobs')
local keys = require('base.keys')
local ready = require('ready.ready')

local moves = {}

-- The job joins its queue: at the back, unless `joins_at` is given; see `fifo.push`.
function moves.make_ready(job, joins_at)
  if cancelling.end_if_called_off(job) then return end
  deadlines.start(job, call.now)
  if job.has_run and redis.call('HEXISTS', keys.overruns, job.id) == 1 then
    return require('core.waits').park(job, 'overrun:' .. job.id, 0)
  end
  if job.gather and require('gathering.groups').park(job) then return end
  if jobs.is_suspect(job) then return require('guards.parked').park_suspect(job) end
  ready.add(job, joins_at)
end

function moves.run_at(job, due)
  deadlines.start(job, due)
  if due <= call.now then return moves.make_ready(job) end
  if cancelling.end_if_called_off(job) then return end
  require('core.waits').park(job, nil, nil, due)
end

-- For a new job, or a failed one's new round. One that has a lock gets that first.
function moves.start_round(job, due)
  if job.lock then return require('keyed.locks').acquire(job, due) end
  moves.run_at(job, due)
end

return moves
