-- The live log: the last thousand events, for operators to watch.

local call = require('base.call')
local keys = require('base.keys')

local LOG_LENGTH = 1000

local activity = {}

function activity.log(event, entry)
  entry.event = event
  redis.call('XADD', keys.log, 'MAXLEN', '~', LOG_LENGTH, '*', 'entry', cjson.encode(entry))
end

-- The name in a body's first line is all that a script ever reads of it.
function activity.name_of(job)
  if not job.name then
    local body = redis.call('HGET', keys.jobs, job.id) or ''
    call.budget.bytes = call.budget.bytes - #body
    job.name = string.match(string.sub(body, 1, 1024), '^%[%d+,"([^"\n]+)"') or '?'
  end
  return job.name
end

function activity.log_job(event, job, entry)
  entry.id, entry.job, entry.queue = job.id, activity.name_of(job), job.queue
  activity.log(event, entry)
end

return activity
