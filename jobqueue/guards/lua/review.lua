-- The review: a pass over all parked lines, a page at a time, that has each looked at afresh.
--
-- A line can wait for hours on a timer that was worked out from a limit which has since changed.
-- So a quick pass follows each change of the published settings. Heartbeats also keep a slow one
-- going, for room that a 0.1.0 worker has freed and told no line of.

local call = require('base.call')
local keys = require('base.keys')
local lines = require('ready.lines')
local parked = require('guards.parked')
local upgrade = require('core.upgrade')
local visits = require('base.visits')

local PAGE = 50
local SLOW_STEP = 2000
local REST = 15000 -- Between two slow passes, while no 0.1.0 worker is up.

local review = {}

local function look_at(line)
  visits.touch(line.name)
  if parked.is_outdated(line) then line.offered = true end
end

-- Returns whether the pass goes on.
local function next_page()
  local cursor = redis.call('HGET', keys.meta, 'review_cursor') or '0'
  local scanned = redis.call('HSCAN', keys.lines, cursor, 'MATCH', 'parked:*', 'COUNT', PAGE)
  local next_cursor, page = scanned[1], scanned[2]
  for i = 1, #page, 2 do
    local line = lines.get(page[i])
    if line then look_at(line) end
  end
  if next_cursor ~= cursor then redis.call('HSET', keys.meta, 'review_cursor', next_cursor) end
  return next_cursor ~= '0'
end

function review.start_quick_pass()
  redis.call('HDEL', keys.meta, 'review_cursor', 'take_over_cursor')
  redis.call('ZADD', keys.alarms, call.now, 'review')
end

-- A step of the quick pass, which first takes over what 0.1.0 has parked. `review_cursor` is set
-- once that is done, so that it is not begun again for each page.
function review.visit()
  local has_begun = redis.call('HEXISTS', keys.meta, 'review_cursor') == 1
  if not has_begun and upgrade.take_over_parked() then return call.now end
  if next_page() then return call.now end
  return nil
end

-- Only the workers of 0.1.0 have no details.
local function has_worker_of_0_1_0()
  return redis.call('HLEN', keys.workers) > redis.call('HLEN', keys.worker_details)
end

function review.take_slow_step()
  local due = tonumber(redis.call('HGET', keys.meta, 'review_at')) or 0
  local has_clock_gone_back = due > call.now + REST
  if call.now < due and not has_clock_gone_back then return end
  local is_quick_pass_under_way = redis.call('ZSCORE', keys.alarms, 'review')
  local wait = SLOW_STEP
  if not is_quick_pass_under_way then
    local has_more_lanes, has_more_lines = upgrade.take_over_parked(), next_page()
    if not (has_more_lanes or has_more_lines or has_worker_of_0_1_0()) then wait = REST end
  end
  redis.call('HSET', keys.meta, 'review_at', call.now + wait)
end

return review
