-- Ready jobs in order of arrival: a queue's plain ones, or those of one line.
--
-- They are in the sorted set `ready:NAME`, where any of them can be found, ranked and removed. A
-- score is the microsecond at which the job became ready, moved as needed to keep the order.

local bodies = require('core.bodies')
local call = require('base.call')
local keys = require('base.keys')

local fifo = {}

function fifo.key_of(name)
  return keys.ready .. ':' .. name
end

local function score_at(key, position)
  return tonumber(redis.call('ZRANGE', key, position, position, 'WITHSCORES')[2])
end

-- In milliseconds.
function fifo.time_of(score)
  return score and math.floor(score / 1000)
end

-- A free score ahead of the jobs of this millisecond and behind those of earlier ones, if any.
local function first_in(key, time)
  local lowest = time * 1000
  local taken = redis.call('ZRANGE', key, call.digits(lowest), call.digits(lowest + 999),
    'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')[2]
  local score = (tonumber(taken) or lowest + 1000) - 1
  return score >= lowest and score or nil
end

-- Adds jobs at the back. For one job, `joins_at` may be the 'front', or the millisecond at which it
-- first became ready. Returns whether there were none before.
function fifo.push(name, ids, joins_at)
  local key, score = fifo.key_of(name), call.now * 1000
  local neighbour = score_at(key, joins_at and '0' or '-1')
  if neighbour then
    score = joins_at and math.min(score, neighbour - 1) or math.max(score, neighbour + 1)
  end
  if type(joins_at) == 'number' then score = first_in(key, joins_at) or score end
  local members, format = {}, string.format
  for i = 1, #ids do members[2 * i - 1], members[2 * i] = format('%d', score + i - 1), ids[i] end
  redis.call('ZADD', key, unpack(members))
  return not neighbour
end

-- Since when the first job has been ready, or nil if there is none.
function fifo.first_since(name)
  return fifo.time_of(score_at(fifo.key_of(name), '0'))
end

-- Returns the same for the jobs that are left.
function fifo.remove(name, id)
  redis.call('ZREM', fifo.key_of(name), id)
  return fifo.first_since(name)
end

-- Takes up to `most` jobs from the front, or fewer if their bodies spend the call's budget, and
-- notes in `call.memory.ready_at` when each became ready. Returns their ids, and since when the
-- next has been ready, if there is one.
function fifo.pop(name, most)
  local key, ready_at, floor = fifo.key_of(name), call.memory.ready_at, math.floor
  local first, ids = redis.call('ZRANGE', key, '0', call.digits(most), 'WITHSCORES'), {}
  for i = 1, math.min(most, #first / 2) do
    local id = first[2 * i - 1]
    ids[i], ready_at[id] = id, floor(first[2 * i] / 1000)
  end
  local count = bodies.count_that_fit(ids)
  for i = #ids, count + 1, -1 do ids[i] = nil end
  if count > 0 then redis.call('ZREMRANGEBYRANK', key, '0', call.digits(count - 1)) end
  return ids, fifo.time_of(first[2 * count + 2])
end

return fifo
