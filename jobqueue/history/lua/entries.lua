-- Adding ended jobs to history, with one entry for a whole batch.
--
-- An entry is a line, `TIME OUTCOME WORKER IDS LENGTH PASTS`, and then LENGTH bytes with the jobs'
-- bodies; see history/packing.py. PASTS is JSON, and only for the jobs that have a state record.
--
-- A worker packs the bodies of the jobs that it ends, since only it can mask and encrypt them.
-- `request.packed` maps the first id of each batch to {jobs, ids to keep, argument number, ids
-- whose large bodies stay under their own keys}.

local call = require('base.call')
local keys = require('base.keys')
local segments = require('history.segments')

-- Each word of SECRET_WORDS in model/masking.py, or a part that is quick to look for and a pattern.
local SECRET_WORDS = {
  passw = 'passw', passphrase = 'passphrase', secret = 'secret', token = 'token', cookie = 'cookie',
  authorization = 'authorization', credential = 'credential',
  api = 'api%A*key', access = 'access%A*key', private = 'private%A*key',
}

local NOTES_KEPT = {'errors', 'errors_dropped', 'pauses', 'progress'}

local entries = {}

-- Whether text, or a list or a dict, follows such a name. The context's `secrets` is one of them.
local function may_hold_secrets(json)
  json = string.lower(json)
  for part, word in pairs(SECRET_WORDS) do
    local is_there = string.find(json, part, 1, true)
    if is_there and string.find(json, word .. '[^"]*"[:,]["%[{]', is_there) then return true end
  end
  return false
end

-- As much of a body as a script may keep, or nil if its class keeps no history.
local function harmless_part(job)
  local body = not job.notice and redis.call('HGET', keys.jobs, job.id)
  if not body then return nil end
  call.budget.bytes = call.budget.bytes - #body
  local header, start = string.match(body, '^([^\n%z]*)\n[^\n]*\n?(.?)')
  if not header or string.sub(header, -1) == '\t' then return nil end
  local is_unfit = #body > segments.bounds().segment or string.find(body, '\0', 1, true)
  if start ~= '{' or is_unfit or may_hold_secrets(string.sub(body, #header + 1)) then
    return header
  end
  return body
end

local function pack(ended)
  local ids, bodies = {}, {}
  for _, job in ipairs(ended) do
    local body = harmless_part(job)
    if body then ids[#ids + 1], bodies[#bodies + 1] = job.id, body end
  end
  return table.concat(ids), '\0' .. table.concat(bodies, '\0')
end

-- One job's lines may not push the others out of a small history.
local function newest_lines(job)
  local lines, last = require('watching.lines').after(job.id, 0)
  if not lines then return nil end
  local room, first = segments.bounds().size / 8, #lines
  while first > 1 and room > 0 do
    room, call.budget.bytes = room - #lines[first], call.budget.bytes - #lines[first]
    first = first - 1
  end
  return {unpack(lines, first)}, last
end

local function past_of(job)
  local has_failed = job.state == 'failed'
  local past = {
    tries = job.tries, flow = job.flow, dispatched_at = job.dispatched_at, events = job.events,
    priority = job.priority, failed = has_failed or nil, skipped = job.skipped,
  }
  if job.has_run or job.tries or job.events or has_failed then
    local notes = redis.call('HMGET', require('core.notes').key_of(job.id), unpack(NOTES_KEPT))
    for i, name in ipairs(NOTES_KEPT) do past[name] = notes[i] or nil end
  end
  if job.has_journal then past.timeline = require('durable.mailbox').without_values(job.id) end
  if job.has_lines then past.lines, past.last_line = newest_lines(job) end
  return next(past) and past or nil
end

-- `ids` are those that history keeps, joined.
local function pasts_of(with_record, ids, keeps_all)
  local pasts = {}
  for _, job in ipairs(with_record) do
    if keeps_all or string.find(ids, job.id, 1, true) then pasts[job.id] = past_of(job) end
  end
  return next(pasts) and cjson.encode(pasts) or ''
end

-- Call it while the jobs' bodies and notes are still stored.
function entries.add(ended, outcome, with_record)
  if segments.bounds().age == 0 then return end
  local packed = call.request.packed and call.request.packed[ended[1].id]
  local ids, bodies, worker, large
  if packed and packed[1] == #ended then
    ids, bodies, large = packed[2], call.arguments[packed[3]], packed[4]
    worker = call.request.holder
  else
    ids, bodies = pack(ended)
  end
  if ids == '' then return end
  if not call.request.history then require('history.trimming').turn_over_if_old() end

  local keeps_all = #ids == #ended * #ended[1].id
  local pasts = with_record[1] and pasts_of(with_record, ids, keeps_all) or ''
  local about = string.format('%s %.1s %s %s %d ', call.stamp, outcome, worker or '', ids, #bodies)
  segments.append(about .. pasts .. '\n', bodies, outcome, ids, large or {})
end

return entries
