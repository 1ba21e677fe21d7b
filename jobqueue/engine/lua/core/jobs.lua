-- A job as scripts pass it around: its state record, which holds whatever changes while the body
-- does not. docs/format.md defines the fields.
--
-- A ready or running job to which nothing has happened has no stored record. It is loaded as
-- {id, queue, is_bare = true}.

local call = require('base.call')
local keys = require('base.keys')

local EVENTS_KEPT = 20

local jobs = {
  ID_LENGTH = 14,
  -- A job that was present at this many crashes is a suspect, and runs in a process of its own.
  CRASHES_TO_ISOLATE = 2,
}

-- `stored` is the job's entry in `states`, or false.
function jobs.decode(id, queue, stored)
  if not stored then return {id = id, queue = queue, is_bare = true} end
  return cjson.decode(stored)
end

function jobs.load(id, queue)
  return jobs.decode(id, queue, redis.call('HGET', keys.states, id))
end

function jobs.save_all(list)
  local fields = {}
  for i, job in ipairs(list) do
    job.is_bare, job.moved_at = nil, call.now
    fields[2 * i - 1], fields[2 * i] = job.id, cjson.encode(job)
  end
  if fields[1] then redis.call('HSET', keys.states, unpack(fields)) end
end

function jobs.save(job)
  jobs.save_all({job})
end

-- For the job's timeline. The caller saves the job.
function jobs.add_event(job, kind, fields)
  job.events = job.events or {}
  table.insert(job.events, {at = call.now, kind = kind, fields = fields})
  if #job.events > EVENTS_KEPT then table.remove(job.events, 1) end
end

return jobs
