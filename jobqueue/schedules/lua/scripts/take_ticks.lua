-- Gives due schedules to one worker for a while, so that only it makes their jobs. If it dies
-- before it has finished with them, they are due again when that time is up.
--
-- request  owners  whose schedules it may fire
--          most    how many of each owner's it wants
--          hold    milliseconds
--          id      names the call. A repeat gets the schedules that it still holds, and no others.
-- reply    {now, when the next of the others is due or 0, each {record, job or ''}}

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local once = require('base.once')

local request = call.request
local taken, held = {}, {}

local function first_due(ticks)
  local first = redis.call('ZRANGEBYSCORE', ticks, '-inf', '(+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  return tonumber(first[2]) or math.huge
end

local function give(name)
  local job = redis.call('HGET', keys.timetable_jobs, name) or ''
  call.budget.bytes = call.budget.bytes - #job
  taken[#taken + 1] = {redis.call('HGET', keys.timetable, name), job}
end

local function take(owner, name)
  redis.call('ZADD', keys['ticks:' .. owner], call.now + request.hold, name)
  held[#held + 1] = {owner = owner, name = name}
  give(name)
end

-- The first reply may have been lost, and its ticks would be late by the whole hold.
local function give_again(receipt)
  for _, each in ipairs(receipt.held) do
    local due = tonumber(redis.call('ZSCORE', keys['ticks:' .. each.owner], each.name))
    if due == receipt.ends_at then give(each.name) end
  end
  return {call.now, call.now, taken}
end

-- Returns when the next is due.
local function take_due(owner)
  local ticks = keys['ticks:' .. owner]
  local first = first_due(ticks)
  if first > call.now then return first end
  frame.even_when_full()
  local due = redis.call('ZRANGEBYSCORE', ticks, '-inf', call.now, 'LIMIT', 0, request.most)
  for _, name in ipairs(due) do
    if call.has_budget() then take(owner, name) end
  end
  return first_due(ticks)
end

return frame.run(function()
  local receipt = once.recall(request.id, 1)
  if receipt then return give_again(cjson.decode(receipt)) end
  local soonest = math.huge
  for _, owner in ipairs(request.owners) do
    soonest = math.min(soonest, take_due(owner))
  end
  if held[1] then
    local answer = cjson.encode({held = held, ends_at = call.now + request.hold})
    once.remember(request.id, 1, answer, request.hold)
  end
  return {call.now, soonest < math.huge and soonest or 0, taken}
end)
