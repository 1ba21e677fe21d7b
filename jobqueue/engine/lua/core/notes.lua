-- What is noted about a job as it runs: its errors, steps and progress. They are in the hash
-- `notes:ID`, which goes when the job does. docs/format.md lists the fields.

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

-- What a running job can note about itself. Writing a note twice changes nothing. A job that
-- `has_run` may have notes, and one that `has_journal` has some that its next run has to read.
local writers = {}

function writers.started(job)
  job.has_run, job.start_within, job.start_by = true, nil, nil
end

function writers.unrepeatable(job)
  writers.started(job)
  job.unrepeatable = true
end

-- `at:NAME` has a number that puts the steps in order, and the time. That number is the size of the
-- hash, which only grows if the log lines that have been dropped from it are counted too.
function writers.step(job, note, result)
  local key = notes.key_of(job.id)
  job.has_run, job.has_journal = true, true
  local dropped_lines = job.has_lines and (records.read(key, 'lines') or {}).first or 0
  local at = string.format('%d %d', redis.call('HLEN', key) + dropped_lines, call.now)
  redis.call('HSET', key, 'step:' .. note.name, result, 'at:' .. note.name, at)
end

function writers.wait(job, note, facts)
  require('durable.mailbox').note_wait(job, note.name, cjson.decode(facts))
end

function writers.spent(job, note)
  require('guards.kinds.feedback').spent(job, note)
end

function writers.throttled(job, note)
  require('guards.kinds.feedback').throttled(job, note)
end

-- Progress that comes with the job's success is named 'last'. It only replaces earlier progress, so
-- that a quick job needs no notes at all.
function writers.progress(job, note, progress)
  job.has_run = job.has_run or note.name ~= 'last' or nil
  if job.has_run then redis.call('HSET', notes.key_of(job.id), 'progress', progress) end
  if job.inboxes then
    require('watching.news').post(job, {progress = progress})
    table.insert(call.memory.watched, job.id)
  end
end

-- Unlike other notes, lines would be added again by a call that is repeated.
function writers.lines(job, _, json, is_repeat)
  local lines = cjson.decode(json)
  if is_repeat or not lines[1] then return end
  job.has_run, job.has_lines = true, true
  local last = require('watching.lines').add(job, lines)
  if job.inboxes then require('watching.news').post(job, {lines = lines, last_line = last}) end
end

function writers.checkpoint(job, _, cursor)
  job.has_run, job.has_journal = true, true
  redis.call('HSET', notes.key_of(job.id), 'checkpoint', cursor)
end

function writers.result(job, note, result)
  if note.keep then
    local until_time = call.digits(call.now + note.keep)
    redis.call('SET', keys['result:' .. job.id], result, 'PXAT', until_time)
  end
  if job.waiters or (job.results and job.flow) then
    -- Its waiters and its workflow get it only with the job's success.
    job.has_run = true
    redis.call('HSET', notes.key_of(job.id), 'result', result)
  end
end

-- Stores a holder's notes. The Nth note's value is argument N + 1.
-- Returns the ids of the jobs that are no longer that holder's, or may no longer start.
function notes.write(list, is_repeat)
  local ids, held, refused, may_differ, changed = {}, {}, {}, {}, {}
  for _, note in ipairs(list) do
    if held[note.id] == nil then ids[#ids + 1], held[note.id] = note.id, false end
  end
  local found = require('holders.holding').held(ids)
  for _, job in ipairs(found) do held[job.id] = job end
  for i, note in ipairs(list) do
    local job = held[note.id]
    -- Only the first of a job's steps and waits changes its record.
    local is_in_journal = note.kind == 'step' or note.kind == 'wait'
    if job and not (is_in_journal and job.has_run and job.has_journal) then
      may_differ[job] = true
    end
    local is_start = note.kind == 'started' or note.kind == 'unrepeatable'
    if job and not (is_start and jobs.is_too_late(job)) then
      writers[note.kind](job, note, call.arguments[i + 1], is_repeat)
    else
      refused[#refused + 1] = note.id
    end
  end
  for _, job in ipairs(found) do
    if may_differ[job] and job.has_run then changed[#changed + 1] = job end
  end
  jobs.save_all(changed)
  return refused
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
