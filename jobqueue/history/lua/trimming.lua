-- Keeping history within its age and size: the open segment is closed, and the oldest are dropped.

local call = require('base.call')
local keys = require('base.keys')
local segments = require('history.segments')

local PARTS = {'', ':succeeded', ':cancelled', ':large'}

local trimming = {}

local function delete_parts(segment)
  for _, part in ipairs(PARTS) do redis.call('DEL', segments.key(segment, part)) end
end

local function delete(segment)
  for id in segments.each_large_body(segment) do
    -- After a rollback of Redis, the job may be stored again.
    local is_unused = redis.call('HEXISTS', keys.large, id) == 0
    if is_unused then redis.call('UNLINK', require('core.bodies').key_of(id)) end
  end
  delete_parts(segment)
end

-- It is copied and not renamed, since a string that has grown holds spare memory.
local function close(open)
  local left = segments.time_left(open.opened_at)
  -- It is too old already, as when history has been turned off.
  if left <= 0 then delete(segments.OPEN) end
  open.is_open = nil
  for _, part in ipairs(PARTS) do
    local closed = segments.key(open, part)
    redis.call('COPY', keys['ended' .. part], closed, 'REPLACE')
    call.expire(closed, left)
  end
  delete_parts(segments.OPEN)
  redis.call('HINCRBY', keys.meta, 'segments', 1)
  redis.call('LPUSH', keys.ended_segments, cjson.encode(open))
  if left > 0 then call.expire(keys.ended_segments, left) end
end

-- Closes the open segment, and drops the oldest until a full new one fits within the bounds.
function trimming.turn_over()
  local open = segments.describe_open()
  if open then close(open) end
  local room, kept = segments.bounds().size - segments.bounds().segment, 0
  for segment in segments.each() do
    room = room - segment.bytes
    if room < 0 then
      redis.call('HSET', keys.meta, 'crowded_out', call.digits(segment.opened_at))
      break
    end
    kept = kept + 1
  end
  for _ = kept + 1, redis.call('LLEN', keys.ended_segments) do
    delete(cjson.decode(redis.call('RPOP', keys.ended_segments)))
  end
end

-- Whether history lacks jobs that only its size has kept it from having.
function trimming.is_full()
  local opened_at = tonumber(redis.call('HGET', keys.meta, 'crowded_out'))
  return opened_at ~= nil and segments.time_left(opened_at) > 0 and segments.bounds().size > 0
end

-- Only the first use in a call checks the age.
function trimming.turn_over_if_old()
  if call.memory.history.is_fresh then return end
  call.memory.history.is_fresh = true
  local open = segments.describe_open()
  if open and call.now - open.opened_at >= segments.bounds().age / 48 then trimming.turn_over() end
end

-- A worker calls this as it starts, and then every 48th of the age.
function trimming.tidy()
  local bounds = segments.bounds()
  local stored = cjson.encode({age = bounds.age, size = bounds.size, segment = bounds.segment})
  if redis.call('HGET', keys.meta, 'history') == stored then return trimming.turn_over_if_old() end
  redis.call('HSET', keys.meta, 'history', stored)
  trimming.turn_over()
end

-- Drops the oldest quarter, to make room in a full Redis. Returns false if nothing was left.
function trimming.drop_oldest()
  local closed = redis.call('LLEN', keys.ended_segments)
  for _ = 1, math.ceil(closed / 4) do
    delete(cjson.decode(redis.call('RPOP', keys.ended_segments)))
  end
  if closed > 0 then return true end
  local has_open = redis.call('EXISTS', keys.ended) == 1
  delete(segments.OPEN)
  return has_open
end

return trimming
