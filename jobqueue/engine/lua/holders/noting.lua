-- What a running job can note about itself. Writing a note twice changes nothing. A job that
-- `has_run` may have notes, and one that `has_journal` has some that its next run has to read.

local call = require('base.call')
local holding = require('holders.holding')
local jobs = require('core.jobs')
local keys = require('base.keys')
local notes = require('core.notes')
local records = require('base.records')

local noting = {}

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
function noting.write(list, is_repeat)
  local ids, held, refused, may_differ, changed = {}, {}, {}, {}, {}
  for _, note in ipairs(list) do
    if held[note.id] == nil then ids[#ids + 1], held[note.id] = note.id, false end
  end
  local found = holding.held(ids)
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

return noting
