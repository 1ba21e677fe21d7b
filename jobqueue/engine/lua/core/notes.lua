-- What is noted about a job as it runs: its errors, steps and progress. The hash `notes` holds
-- them under `ID:name`, and they go when the job does.

local batch = require('base.batch')
local call = require('base.call')
local jobs = require('core.jobs')
local keys = require('base.keys')
local records = require('base.records')

local ERRORS_KEPT = 20
local NAMES = {':errors', ':traceback', ':progress', ':checkpoint', ':steps', ':hooks', ':result'}

local notes = {}

function notes.add_error(job, error, try)
  local errors = records.read(keys.notes, job.id .. ':errors') or {}
  errors[#errors + 1] = {
    attempt = try, at = call.now, type = error.type, message = error.message,
    started_at = error.started_at, worker = error.started_at and call.request.holder,
  }
  -- A job that was dispatched with no record was ready from that moment.
  job.dispatched_at = job.dispatched_at or (#errors == 1 and error.ready_at or nil)
  if #errors > ERRORS_KEPT then
    table.remove(errors, 1)
    job.errors_dropped = (job.errors_dropped or 0) + 1
  end
  redis.call('HSET', keys.notes,
    job.id .. ':errors', cjson.encode(errors), job.id .. ':traceback', error.traceback or '')
end

-- What a running job can note about itself. Writing a note twice changes nothing.
local writers = {}

-- `ID:steps` lists the names, and `ID:step:N` holds the result of the Nth.
function writers.step(job, note, result)
  local names = job.steps and records.read(keys.notes, job.id .. ':steps') or {}
  local number = 1
  while names[number] and names[number] ~= note.name do number = number + 1 end
  names[number] = note.name
  job.steps, job.has_run = #names, true
  redis.call('HSET', keys.notes,
    job.id .. ':steps', cjson.encode(names), job.id .. ':step:' .. number, result)
end

function writers.progress(job, _, progress)
  job.has_run = true
  redis.call('HSET', keys.notes, job.id .. ':progress', progress)
end

function writers.checkpoint(job, _, cursor)
  job.has_run, job.has_checkpoint = true, true
  redis.call('HSET', keys.notes, job.id .. ':checkpoint', cursor)
end

function writers.unrepeatable(job)
  job.has_run, job.unrepeatable = true, true
end

function writers.result(job, note, result)
  if note.keep then redis.call('SET', keys['result:' .. job.id], result, 'PX', note.keep) end
  if job.results and job.flow then
    -- Its workflow gets it only with the job's success.
    job.has_run = true
    redis.call('HSET', keys.notes, job.id .. ':result', result)
  end
end

-- Stores a holder's notes. The Nth note's value is argument N + 1.
-- Returns the ids of the jobs that are no longer that holder's.
function notes.write(list)
  local ids, held, refused, changed = {}, {}, {}, {}
  for i, note in ipairs(list) do ids[i] = note.id end
  for _, job in ipairs(require('core.holding').held(ids)) do held[job.id] = job end
  for i, note in ipairs(list) do
    local job = held[note.id]
    if job then
      writers[note.kind](job, note, call.arguments[i + 1])
      if job.has_run then changed[#changed + 1] = job end
    else
      refused[#refused + 1] = note.id
    end
  end
  jobs.save_all(changed)
  return refused
end

-- Those of these hook jobs that have yet to end.
function notes.unfinished_hooks(ids)
  local unfinished = {}
  for _, id in ipairs(ids or {}) do
    if redis.call('HEXISTS', keys.jobs, id) == 1 then unfinished[#unfinished + 1] = id end
  end
  return unfinished
end

-- Deletes the notes of jobs whose bodies have just been deleted.
--
-- A failure hook reads the failed job's steps and traceback, and may run after that job is gone.
-- Then the notes stay, with the hook jobs listed in `ID:hooks`, until the last of those has ended.
function notes.delete(ended)
  local add, send = batch.new()

  local function delete_unless_needed(id, steps, hooks)
    if notes.unfinished_hooks(hooks)[1] then
      return records.write(keys.notes, id .. ':hooks', hooks)
    end
    for _, name in ipairs(NAMES) do add('HDEL', keys.notes, id .. name) end
    for step = 1, steps do add('HDEL', keys.notes, id .. ':step:' .. step) end
  end

  for _, job in ipairs(ended) do
    delete_unless_needed(job.id, job.steps or 0, job.hooks)
    local failed_id = job.notice and job.notice.id
    local hooks = failed_id and records.read(keys.notes, failed_id .. ':hooks')
    if hooks then
      local steps = records.read(keys.notes, failed_id .. ':steps') or {}
      delete_unless_needed(failed_id, #steps, hooks)
    end
  end
  send()
end

return notes
