-- What a search reads in bulk. `request.action` names one of the functions below.

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local notes = require('core.notes')

local request, budget = call.request, call.budget
local actions = {}

-- For each of `request.ids`, its body and then its other text. Stops when the budget is spent.
function actions.texts()
  local texts = {}
  for i, record in ipairs(redis.call('HMGET', keys.records, unpack(request.ids))) do
    if budget.bytes <= 0 then break end
    local id = request.ids[i]
    local body = redis.call('HGET', keys.jobs, id) or ''
    local rest = record and record .. (redis.call('HGET', notes.key_of(id), 'errors') or '') or ''
    texts[2 * i - 1], texts[2 * i] = body, rest
    budget.bytes = budget.bytes - #body - #rest
  end
  return texts
end

-- A page of the ids of all stored jobs, from `request.cursor`, and the next cursor.
function actions.ids()
  local cursor, page = unpack(redis.call('HSCAN', keys.jobs, request.cursor, 'COUNT', budget.items))
  local ids = {}
  for i = 1, #page / 2 do ids[i] = page[2 * i - 1] end
  return {cursor, ids}
end

-- Up to `request.most` ids and due times from the timers `request.name`, after `request.after`,
-- which is {due, id}. That timer may be gone, so its place is found by halving.
function actions.timers()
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
