-- Pointers to other partitions; partitions/pointers.py says what they are for.
--
-- There are two kinds, 'ids' and 'names'. The hash `pointers:KIND` maps each to a partition's
-- number, and the sorted set `reviews:KIND` says when to ask whether it is still needed.

local call = require('base.call')
local keys = require('base.keys')

-- A name outlasts its job by a day, so for most of them one review is enough.
local REVIEW_AFTER = 25 * 3600 * 1000
local REVIEW_MAY_TAKE = 10 * 60 * 1000
local MOST_PER_REVIEW = 100

local pointers = {}

function pointers.get(kind, name)
  return tonumber(redis.call('HGET', keys['pointers:' .. kind], name))
end

function pointers.renew(kind, name)
  redis.call('ZADD', keys['reviews:' .. kind], call.now + REVIEW_AFTER, name)
end

function pointers.set(kind, name, number)
  redis.call('HSET', keys['pointers:' .. kind], name, number)
  pointers.renew(kind, name)
end

-- Each is {name, number}. For a while, no other worker is given them.
function pointers.take_due(kind)
  local reviews = keys['reviews:' .. kind]
  local due = redis.call('ZRANGEBYSCORE', reviews, 0, call.now, 'LIMIT', 0, MOST_PER_REVIEW)
  for i, name in ipairs(due) do
    redis.call('ZADD', reviews, call.now + REVIEW_MAY_TAKE, name)
    due[i] = {name, pointers.get(kind, name)}
  end
  return due
end

-- One that has been renewed since it was taken for review stays.
function pointers.remove(kind, name)
  local reviews = keys['reviews:' .. kind]
  local review_at = tonumber(redis.call('ZSCORE', reviews, name)) or 0
  if review_at > call.now + REVIEW_MAY_TAKE then return end
  redis.call('HDEL', keys['pointers:' .. kind], name)
  redis.call('ZREM', reviews, name)
end

return pointers
