-- The review: a pass over all parked lines, a page at a time, that has each looked at afresh.
--
-- A line can wait for hours on a timer that was worked out from a limit which has since changed.
-- So a review follows each change of the settings.

local call = require('base.call')
local keys = require('base.keys')
local lines = require('ready.lines')
local parked = require('guards.parked')
local visits = require('base.visits')

local PAGE = 50
local BETWEEN_REVIEWS = 2000

local review = {}

function review.start()
  redis.call('HDEL', keys.meta, 'review_cursor')
  redis.call('ZADD', keys.timers, call.now, 'review')
end

-- Makes sure that a review finds the line once it is outdated.
function review.plan(line)
  redis.call('ZADD', keys.timers, 'NX', parked.outdated_at(line), 'review')
  redis.call('HSET', keys.meta, 'review_again', 1)
  call.timers_changed = true
end

function review.visit()
  local start = redis.call('HGET', keys.meta, 'review_cursor') or '0'
  local cursor, page = unpack(
    redis.call('HSCAN', keys.lines, start, 'MATCH', 'parked:*', 'COUNT', PAGE))
  for i = 1, #page, 2 do
    local line = lines.get(page[i])
    visits.touch(line.name)
    if parked.outdated_at(line) <= call.now then
      line.offered = true
    elseif parked.outdated_at(line) < math.huge then
      review.plan(line)
    end
  end
  redis.call('HSET', keys.meta, 'review_cursor', cursor)
  if cursor ~= '0' then return call.now end
  local is_wanted_again = redis.call('HDEL', keys.meta, 'review_again') == 1
  return is_wanted_again and call.now + BETWEEN_REVIEWS or nil
end

return review
