-- Where history is kept: in numbered segments, of which the newest is open for appending.
--
-- A segment is three strings: its entries, and the ids in them that have `succeeded` and that were
-- `cancelled`. An id is thus found without reading any entry. The open segment is `ended`,
-- `ended:succeeded` and `ended:cancelled`; closed ones have their number after `ended`, and are
-- listed in `ended_segments`, the newest first. A segment is dropped whole.

local call = require('base.call')
local keys = require('base.keys')

local PARTS = {'', ':succeeded', ':cancelled'}
local DEFAULT_BOUNDS = {age = 24 * 3600 * 1000, size = 16 * 1024 * 1024, segment = 256 * 1024}
local TIME_DIGITS, ID_LENGTH = 13, 14
local LARGE_BATCH = 4096

local segments = {}

-- Workers send their settings. Other callers go by those that a worker has last stored.
function segments.bounds()
  if call.request.history then return call.request.history end
  local known = call.memory.history
  known.bounds = known.bounds or require('base.records').read(keys.meta, 'history')
  return known.bounds or DEFAULT_BOUNDS
end

-- A segment takes entries for at most a 24th of the age, and its last one gets the whole age.
local function time_left(opened_at)
  return opened_at + math.floor(segments.bounds().age * 25 / 24) - call.now
end

function segments.key(segment, part)
  return keys['ended' .. (segment.is_open and '' or ':' .. segment.number) .. part]
end

local function delete(segment)
  for _, part in ipairs(PARTS) do redis.call('DEL', segments.key(segment, part)) end
end

local function describe_open()
  local opened_at = tonumber(redis.call('GETRANGE', keys.ended, 0, TIME_DIGITS - 1))
  if not opened_at then return nil end
  local succeeded = redis.call('STRLEN', keys['ended:succeeded'])
  local cancelled = redis.call('STRLEN', keys['ended:cancelled'])
  return {
    is_open = true,
    number = tonumber(redis.call('HGET', keys.meta, 'segments')) or 0,
    opened_at = opened_at,
    bytes = redis.call('STRLEN', keys.ended) + succeeded + cancelled,
    succeeded = succeeded / ID_LENGTH,
    cancelled = cancelled / ID_LENGTH,
  }
end

-- Goes through the segments that are not too old, the newest first.
function segments.each()
  local open, closed, position = describe_open(), nil, 0
  return function()
    local segment = open
    open = nil
    if not segment then
      closed, position = closed or redis.call('LRANGE', keys.ended_segments, 0, -1), position + 1
      segment = closed[position] and cjson.decode(closed[position])
    end
    if segment and time_left(segment.opened_at) > 0 then return segment end
  end
end

-- It is copied and not renamed, since a string that has grown holds spare memory.
local function close(open)
  local left = time_left(open.opened_at)
  open.is_open = nil
  for _, part in ipairs(PARTS) do
    local closed = segments.key(open, part)
    redis.call('COPY', keys['ended' .. part], closed, 'REPLACE')
    redis.call('PEXPIRE', closed, left)
  end
  delete({is_open = true})
  redis.call('HINCRBY', keys.meta, 'segments', 1)
  redis.call('LPUSH', keys.ended_segments, cjson.encode(open))
  if left > 0 then redis.call('PEXPIRE', keys.ended_segments, left) end
end

-- Closes the open segment, and drops the oldest until a full new one fits within the bounds.
function segments.turn_over()
  local open = describe_open()
  if open then close(open) end
  local room, kept = segments.bounds().size - segments.bounds().segment, 0
  for segment in segments.each() do
    room = room - segment.bytes
    if room < 0 then break end
    kept = kept + 1
  end
  for _ = kept + 1, redis.call('LLEN', keys.ended_segments) do
    delete(cjson.decode(redis.call('RPOP', keys.ended_segments)))
  end
end

-- Only the first use in a call checks the age.
function segments.turn_over_if_old()
  if call.memory.history.is_fresh then return end
  call.memory.history.is_fresh = true
  local open = describe_open()
  if open and call.now - open.opened_at >= segments.bounds().age / 48 then segments.turn_over() end
end

-- A worker calls this as it starts, and then every 48th of the age.
function segments.tidy()
  local bounds = segments.bounds()
  local stored = cjson.encode({age = bounds.age, size = bounds.size, segment = bounds.segment})
  if redis.call('HGET', keys.meta, 'history') == stored then return segments.turn_over_if_old() end
  redis.call('HSET', keys.meta, 'history', stored)
  segments.turn_over()
end

-- Joining strings in Lua reads every byte, which for large ones costs more than another command.
local function append_both(line, bodies)
  if #bodies < LARGE_BATCH then return redis.call('APPEND', keys.ended, line .. bodies) end
  redis.call('APPEND', keys.ended, line)
  return redis.call('APPEND', keys.ended, bodies)
end

function segments.append(line, bodies, outcome, ids)
  local length = append_both(line, bodies)
  if length == #line + #bodies then
    redis.call('PEXPIRE', keys.ended, time_left(call.now))
    redis.call('DEL', keys['ended:succeeded'], keys['ended:cancelled'])
  end
  local index = keys.ended .. ':' .. outcome
  if redis.call('APPEND', index, ids) == #ids then
    redis.call('PEXPIRE', index, redis.call('PTTL', keys.ended))
  end
  -- The ids, and the spare memory of a growing string, count toward a segment's size too.
  if length * 2 >= segments.bounds().segment then segments.turn_over() end
end

-- Drops the oldest quarter, to make room in a full Redis. Returns false if nothing was left.
function segments.shed()
  local closed = redis.call('LLEN', keys.ended_segments)
  for _ = 1, math.ceil(closed / 4) do
    delete(cjson.decode(redis.call('RPOP', keys.ended_segments)))
  end
  if closed > 0 then return true end
  return redis.call('DEL', keys.ended, keys['ended:succeeded'], keys['ended:cancelled']) > 0
end

return segments
