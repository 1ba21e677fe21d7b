-- Reads jobs, each at one instant. Stops early when the byte budget is spent.
--
-- request  ids
--          body  how much of each body: 'whole', with the notes; its 'header'; or 'none'
-- reply    a row a job: {body, state, running entry, due, failure, parked line, errors, traceback,
--          steps, progress}, with nil for what is absent

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')

local request, budget = call.request, call.budget

local function read(key, field)
  local value = redis.call('HGET', key, field)
  budget.bytes = budget.bytes - (value and #value or 0)
  return value
end

local function read_body(id)
  if request.body == 'none' then return redis.call('HEXISTS', keys.jobs, id) == 1 and '' end
  local body = read(keys.jobs, id)
  if not body or request.body == 'whole' then return body end
  return string.match(string.sub(body, 1, 1024), '^[^\n]*')
end

local function read_job(id)
  local state = redis.call('HGET', keys.states, id)
  local job = state and cjson.decode(state) or {}
  local line = string.match(job.parked or '', '^parked:[^\n]+')
  local row = {
    read_body(id),
    state,
    redis.call('HGET', keys.running, id),
    job.alarm or redis.call('ZSCORE', keys.delayed, id),
    redis.call('HGET', keys.failed, id),
    line and redis.call('HGET', keys.lines, line) or false,
  }
  for _, note in ipairs({'errors', 'traceback', 'steps', 'progress'}) do
    local is_wanted = request.body == 'whole' or note == 'progress'
    row[#row + 1] = is_wanted and read(keys.notes, id .. ':' .. note)
  end
  return row
end

return frame.run(function()
  local rows = {}
  for i, id in ipairs(request.ids) do
    if budget.bytes <= 0 then break end
    rows[i] = read_job(id)
  end
  return rows
end)
