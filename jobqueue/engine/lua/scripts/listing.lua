-- What a search reads in bulk. `request.action` names one of the functions below.

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')

local request, budget = call.request, call.budget
local actions = {}

-- For each of `request.ids`, its body and then its other text. Stops when the budget is spent.
function actions.texts()
  local texts = {}
  for i, state in ipairs(redis.call('HMGET', keys.states, unpack(request.ids))) do
    if budget.bytes <= 0 then break end
    local id = request.ids[i]
    local body = redis.call('HGET', keys.jobs, id) or ''
    local rest = state and state .. (redis.call('HGET', keys.notes, id .. ':errors') or '') or ''
    texts[2 * i - 1], texts[2 * i] = body, rest
    budget.bytes = budget.bytes - #body - #rest
  end
  return texts
end

-- Up to `request.most` ids and due times from the alarms `request.name`, after `request.after`,
-- which is {due, id}. That alarm may be gone, so its place is found by halving.
function actions.alarms()
  local key, start = keys[request.name], 0
  if request.after then
    local due, id = unpack(request.after)
    start = redis.call('ZCOUNT', key, '-inf', '(' .. due)
    local stop = redis.call('ZCOUNT', key, '-inf', due)
    while start < stop do
      local middle = math.floor((start + stop) / 2)
      local is_past = redis.call('ZRANGE', key, middle, middle)[1] > id
      if is_past then stop = middle else start = middle + 1 end
    end
  end
  return redis.call('ZRANGE', key, start, start + request.most - 1, 'WITHSCORES')
end

return frame.run(actions[request.action])
