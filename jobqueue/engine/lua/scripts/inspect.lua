-- Reads jobs, each at one instant. Stops early when the byte budget is spent.
--
-- request  ids
--          depth     'state' for the record alone; 'summary'; or 'whole', with body and notes
--          position  also say what stands between each job and its start
-- reply    a row a job, which is empty if there is no such job: {record, body or its first line,
--          entry in `running`, failure, line that guards hold up, notes, position}

local call = require('base.call')
local frame = require('base.frame')
local jobs = require('core.jobs')
local keys = require('base.keys')
local notes = require('core.notes')

-- The notes that a listing or `show` needs, beside the order of the steps.
local SHOWN = {
  errors = true, errors_dropped = true, traceback = true, progress = true, pauses = true}

local request, budget = call.request, call.budget

local function read(key, field)
  local value = redis.call('HGET', key, field)
  budget.bytes = budget.bytes - (value and #value or 0)
  return value
end

-- Fields and values in turn. Of the steps it has only the names and the order.
local function read_notes(job)
  local key, found = notes.key_of(job.id), {}
  local fields = request.depth == 'whole' and redis.call('HKEYS', key) or {'progress'}
  for _, field in ipairs(fields) do
    local is_shown = SHOWN[field] or string.find(field, '^at:') or string.find(field, '^stop:')
    local value = is_shown and read(key, field)
    if value then found[#found + 1], found[#found + 2] = field, value end
  end
  return found
end

-- For a ready job {ahead}, for a last try that a breaker keeps {keeps_last_try, last_try_at}, and
-- for one that waits for a lock {held_up_by, is_blocked}.
local function position_of(job)
  if job.state == 'ready' then return {ahead = require('ready.measuring').jobs_ahead(job)} end
  local keeper, until_time = require('guards.parked').keeper_of_last_try(job)
  if keeper then
    return {keeps_last_try = true, last_try_at = until_time < math.huge and until_time}
  end
  local holder = job.gate and job.gate == job.lock and redis.call('HGET', keys.locks, job.lock)
  if not holder then return {} end
  local is_failed = (jobs.load(holder) or {}).state == 'failed'
  local is_blocked = is_failed and require('keyed.locks').is_kept_on_failure(job)
  return {held_up_by = holder, is_blocked = is_blocked}
end

local function read_job(id)
  local job = jobs.find(id)
  if not job then return {} end
  if request.depth == 'state' then return {cjson.encode(job)} end
  local body = read(keys.jobs, id) or ''
  return {
    cjson.encode(job),
    request.depth == 'whole' and body or string.match(string.sub(body, 1, 1024), '^[^\n]*'),
    job.state == 'running' and redis.call('HGET', keys.running, id),
    job.state == 'failed' and redis.call('HGET', keys.failed, id),
    job.gate ~= nil and redis.call('HGET', keys.lines, job.gate),
    job.is_bare and {} or read_notes(job),
    request.position and cjson.encode(position_of(job)) or false,
  }
end

return frame.run(function()
  local rows = {}
  for i, id in ipairs(request.ids) do
    if budget.bytes <= 0 then break end
    rows[i] = read_job(id)
  end
  return rows
end)
