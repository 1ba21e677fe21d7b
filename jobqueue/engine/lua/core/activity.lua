-- The live log: the last thousand events, for operators to watch.

local keys = require('base.keys')

local LOG_LENGTH = 1000

local activity = {}

function activity.log(event, entry)
  entry.event = event
  redis.call('XADD', keys.log, 'MAXLEN', '~', LOG_LENGTH, '*', 'entry', cjson.encode(entry))
end

function activity.name_of(job)
  if not job.name then
    local body = redis.call('HGET', keys.jobs, job.id) or ''
    job.name = require('core.bodies').read_header(body) or '?'
  end
  return job.name
end

function activity.log_job(event, job, entry)
  entry.id, entry.job, entry.queue = job.id, activity.name_of(job), job.queue
  activity.log(event, entry)
end

return activity
