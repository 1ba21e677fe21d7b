-- Reads jobs, each at one instant. Stops early when the byte budget is spent.
--
-- request  ids
--          detail  also return the whole body and the notes, not just the body's first line
-- reply    a row a job: {body, state, running entry, due, failure, errors, traceback, steps,
--          progress}, with nil for what is absent
-- include: base

local rows = {}
for i, id in ipairs(request.ids) do
  if not has_budget() then break end
  local body = redis.call('HGET', K.jobs, id)
  budget.bytes = budget.bytes - (body and #body or 0)
  local row = {
    body and (request.detail and body or string.match(string.sub(body, 1, 1024), '^[^\n]*')),
    redis.call('HGET', K.states, id),
    redis.call('HGET', K.running, id),
    redis.call('ZSCORE', K.delayed, id),
    redis.call('HGET', K.failed, id),
  }
  for _, name in ipairs({'errors', 'traceback', 'steps', 'progress'}) do
    local note = (request.detail or name == 'progress') and redis.call('HGET', K.notes, id .. ':' .. name)
    budget.bytes = budget.bytes - (note and #note or 0)
    row[#row + 1] = note
  end
  rows[i] = row
end
return rows
