-- Gives due schedules to one worker for a while, so that only it makes their jobs. If it dies
-- before it has fired them, they are due again when that time is up.
--
-- request  declared  the keys of the schedules in its code that it expects to be due
--          most      how many stored schedules it wants
--          hold      milliseconds
-- reply    {now, when the next stored schedule is due or 0,
--          each {kind, key, record or '', whether it is taken, a stored schedule's envelopes}}

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')

local request = call.request
local rows = {}

local function add_row(kind, key, is_due)
  local record = redis.call('HGET', keys['timetable:' .. kind], key)
  local envelopes = ''
  if kind == 'stored' then
    envelopes = redis.call('HGET', keys['timetable_jobs:stored'], key) or ''
  end
  if is_due then
    frame.even_when_full()
    redis.call('ZADD', keys['ticks:' .. kind], call.now + request.hold, key)
  end
  call.budget.bytes = call.budget.bytes - #envelopes
  rows[#rows + 1] = {kind, key, record or '', is_due and 1 or 0, envelopes}
end

local function first_score(key)
  local first = redis.call('ZRANGEBYSCORE', key, '-inf', '(+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  return tonumber(first[2]) or 0
end

return frame.run(function()
  for _, key in ipairs(request.declared) do
    local score = redis.call('ZSCORE', keys['ticks:code'], key)
    add_row('code', key, score and score ~= 'inf' and tonumber(score) <= call.now)
  end
  local ticks = keys['ticks:stored']
  local first = first_score(ticks)
  if first > 0 and first <= call.now then
    local due = redis.call('ZRANGEBYSCORE', ticks, '-inf', call.now, 'LIMIT', 0, request.most)
    for _, key in ipairs(due) do
      if call.has_budget() then add_row('stored', key, true) end
    end
    first = first_score(ticks)
  end
  return {call.now, first, rows}
end)
