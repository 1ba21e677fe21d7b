-- A job as scripts pass it around: its record, which holds whatever changes while the body does
-- not. docs/format.md defines the fields.
--
-- Its `state` is 'ready', 'delayed', 'waiting', 'running' or 'failed'. A ready or running job to
-- which nothing else has happened has no stored record. The one that is made up for it `is_bare`.

local call = require('base.call')
local keys = require('base.keys')

local EVENTS_KEPT = 20

local jobs = {
  ID_LENGTH = 14,
  -- A job that was present at this many crashes is a suspect, and runs in a process of its own.
  CRASHES_TO_ISOLATE = 2,
}

-- For a job that a script makes on behalf of another. A rollback repeats serials, but not the time.
function jobs.new_id(other_id)
  local serial = require('base.records').next_serial()
  local id = string.sub(redis.sha1hex(other_id .. serial .. call.stamp), 1, jobs.ID_LENGTH)
  -- Where an id has a 'u' says which of the namespace's stores has the job.
  for _, at in ipairs(call.request.address or {}) do
    id = string.sub(id, 1, at) .. 'u' .. string.sub(id, at + 2)
  end
  return id
end

function jobs.bare(id, queue, state, dispatched_at, since)
  return {
    id = id, queue = queue, state = state, dispatched_at = dispatched_at, since = since,
    is_bare = true,
  }
end

-- The job's stored record, or nil.
function jobs.load(id)
  local stored = redis.call('HGET', keys.records, id)
  return stored and cjson.decode(stored) or nil
end

-- Any job that is stored, with or without a record, or nil.
function jobs.find(id)
  return jobs.load(id) or require('holders.holding').find_bare(id)
    or require('ready.measuring').find_bare(id)
end

function jobs.encode(job)
  job.is_bare = nil
  return cjson.encode(job)
end

function jobs.save_all(list)
  local fields = {}
  for i, job in ipairs(list) do fields[2 * i - 1], fields[2 * i] = job.id, jobs.encode(job) end
  if fields[1] then redis.call('HSET', keys.records, unpack(fields)) end
end

function jobs.save(job)
  redis.call('HSET', keys.records, job.id, jobs.encode(job))
end

-- The caller has put the job where that state says, and saves it.
function jobs.enter(job, state)
  job.state, job.since = state, call.now
  if job.is_blocking then require('watching.holdups').set_blocking(job, false) end
  if job.inboxes then require('watching.news').post(job, {}) end
end

-- Whether its next run follows a failed one, rather than a dispatch or an operator's retry.
function jobs.is_retry(job)
  return job.tries ~= nil or job.redrives ~= nil
end

function jobs.is_suspect(job)
  return (job.crashes or 0) >= jobs.CRASHES_TO_ISOLATE
end

-- Whether the option `expires` forbids it to start.
function jobs.is_too_late(job)
  return job.start_by ~= nil and job.start_by <= call.now
end

-- For the job's timeline. The caller saves the job.
function jobs.add_event(job, kind, fields)
  job.events = job.events or {}
  table.insert(job.events, {at = call.now, kind = kind, fields = fields})
  if #job.events > EVENTS_KEPT then table.remove(job.events, 1) end
end

return jobs
