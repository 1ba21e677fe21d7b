-- What is noted about a job as it runs: its errors, steps and progress. They are in the hash
-- `notes:ID`, which goes when the job does. docs/format.md lists the fields, and holders/noting.lua
-- writes those that come from the job itself.

local call = require('base.call')
local jobs = require('core.jobs')
local keys = require('base.keys')
local records = require('base.records')

local ERRORS_KEPT, PAUSES_KEPT = 20, 20

local notes = {}

function notes.key_of(id)
  return keys.notes .. ':' .. id
end

function notes.add_error(job, error, try)
  local key = notes.key_of(job.id)
  local errors = records.read(key, 'errors') or {}
  errors[#errors + 1] = {
    attempt = try, at = call.now, type = error.type, message = error.message,
    started_at = error.started_at, worker = error.started_at and call.request.holder,
  }
  if #errors > ERRORS_KEPT then
    table.remove(errors, 1)
    redis.call('HINCRBY', key, 'errors_dropped', 1)
  end
  redis.call('HSET', key, 'errors', cjson.encode(errors), 'traceback', error.traceback or '')
end

-- For a run that has ended neither the job nor a try. `Pause` in model/records.py has the fields.
function notes.add_pause(job, pause)
  local key = notes.key_of(job.id)
  local pauses = records.read(key, 'pauses') or {}
  pause.at, pause.started_at, pause.worker = call.now, job.since, call.request.holder
  job.has_run, pauses[#pauses + 1] = true, pause
  if #pauses > PAUSES_KEPT then table.remove(pauses, 1) end
  records.write(key, 'pauses', pauses)
end

-- A failure hook reads the failed job's steps and traceback, and may run after that job is gone. So
-- the notes count the hook jobs that need them.
function notes.count_hook_job(failed_id, change)
  redis.call('HINCRBY', notes.key_of(failed_id), 'hooks', change)
end

local function delete_unless_needed(id)
  local hook_jobs = tonumber(redis.call('HGET', notes.key_of(id), 'hooks')) or 0
  if hook_jobs <= 0 then redis.call('UNLINK', notes.key_of(id)) end
end

-- Deletes the notes of jobs whose records have just been deleted.
function notes.delete(ended)
  for _, job in ipairs(ended) do
    if job.has_run or job.has_journal or job.state == 'failed' then delete_unless_needed(job.id) end
    if job.notice then
      local failed_id = job.notice.id
      notes.count_hook_job(failed_id, -1)
      if not jobs.load(failed_id) then delete_unless_needed(failed_id) end
    end
  end
end

return notes
