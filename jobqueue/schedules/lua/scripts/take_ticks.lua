-- Gives due schedules to one worker for a while, so that only it makes their jobs. If it dies
-- before it has finished with them, they are due again when that time is up.
--
-- request  owners  whose schedules it may fire
--          most    how many of each owner's it wants
--          hold    milliseconds
-- reply    {now, when the next of the others is due or 0, each {record, job or ''}}

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')

local request = call.request
local taken = {}

local function first_due(ticks)
  local first = redis.call('ZRANGEBYSCORE', ticks, '-inf', '(+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  return tonumber(first[2]) or math.huge
end

local function take(ticks, name)
  local job = redis.call('HGET', keys.timetable_jobs, name) or ''
  redis.call('ZADD', ticks, call.now + request.hold, name)
  call.budget.bytes = call.budget.bytes - #job
  taken[#taken + 1] = {redis.call('HGET', keys.timetable, name), job}
end

-- Returns when the next is due.
local function take_due(ticks)
  local first = first_due(ticks)
  if first > call.now then return first end
  frame.even_when_full()
  local due = redis.call('ZRANGEBYSCORE', ticks, '-inf', call.now, 'LIMIT', 0, request.most)
  for _, name in ipairs(due) do
    if call.has_budget() then take(ticks, name) end
  end
  return first_due(ticks)
end

return frame.run(function()
  local soonest = math.huge
  for _, owner in ipairs(request.owners) do
    soonest = math.min(soonest, take_due(keys['ticks:' .. owner]))
  end
  return {call.now, soonest < math.huge and soonest or 0, taken}
end)
