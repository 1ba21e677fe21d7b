-- Where history is kept: in numbered segments, of which the newest is open for appending.
--
-- A segment is three strings: its entries, and the ids in them that have `succeeded` and that were
-- `cancelled`. An id is thus found without reading any entry. The open segment is `ended`,
-- `ended:succeeded` and `ended:cancelled`; closed ones have their number after `ended`, and are
-- listed in `ended_segments`, the newest first. A segment is dropped whole.
--
-- A large body is not copied: it stays under its own key. A fourth string, `:large`, has the id and
-- the size of each that goes with the segment.

local call = require('base.call')
local keys = require('base.keys')

local PARTS = {'', ':succeeded', ':cancelled', ':large'}
local DEFAULT_BOUNDS = {age = 24 * 3600 * 1000, size = 16 * 1024 * 1024, segment = 256 * 1024}
local TIME_DIGITS, ID_LENGTH = 13, 14
local LARGE_BATCH = 4096
local OPEN = {is_open = true}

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

local function each_large_body(segment)
  return string.gmatch(redis.call('GET', segments.key(segment, ':large')) or '', '(%w+) (%d+) ')
end

local function large_bytes(segment)
  local bytes = 0
  for _, size in each_large_body(segment) do bytes = bytes + size end
  return bytes
end

local function delete_parts(segment)
  for _, part in ipairs(PARTS) do redis.call('DEL', segments.key(segment, part)) end
end

local function delete(segment)
  for id in each_large_body(segment) do
    -- After a rollback of Redis, the job may be stored again.
    local is_unused = redis.call('HEXISTS', keys.large, id) == 0
    if is_unused then redis.call('UNLINK', require('core.bodies').key_of(id)) end
  end
  delete_parts(segment)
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
    bytes = redis.call('STRLEN', keys.ended) + succeeded + cancelled + large_bytes(OPEN),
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
    call.expire(closed, left)
  end
  delete_parts(OPEN)
  redis.call('HINCRBY', keys.meta, 'segments', 1)
  redis.call('LPUSH', keys.ended_segments, cjson.encode(open))
  if left > 0 then call.expire(keys.ended_segments, left) end
end

-- Closes the open segment, and drops the oldest until a full new one fits within the bounds.
function segments.turn_over()
  local open = describe_open()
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
function segments.is_full()
  local opened_at = tonumber(redis.call('HGET', keys.meta, 'crowded_out'))
  return opened_at ~= nil and time_left(opened_at) > 0 and segments.bounds().size > 0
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

-- A part expires with the segment's entries.
local function append_part(part, text)
  local key = segments.key(OPEN, part)
  if redis.call('APPEND', key, text) > #text then return end
  call.expire(key, time_left(redis.call('GETRANGE', keys.ended, 0, TIME_DIGITS - 1)))
end

-- Returns the bytes of all the large bodies that the open segment now has.
local function keep_large_bodies(ids)
  local entries = {}
  for i, size in ipairs(redis.call('HMGET', keys.large, unpack(ids))) do
    if size then
      call.expire(require('core.bodies').key_of(ids[i]), time_left(call.now))
      entries[#entries + 1] = ids[i] .. ' ' .. size .. ' '
    end
  end
  if entries[1] then
    redis.call('HDEL', keys.large, unpack(ids))
    append_part(':large', table.concat(entries))
  end
  return large_bytes(OPEN)
end

-- `large` lists those of the jobs whose large bodies are kept.
function segments.append(line, bodies, outcome, ids, large)
  local length = append_both(line, bodies)
  if length == #line + #bodies then
    call.expire(keys.ended, time_left(call.now))
    redis.call('DEL', keys['ended:succeeded'], keys['ended:cancelled'], keys['ended:large'])
  end
  append_part(':' .. outcome, ids)
  if large[1] then length = length + keep_large_bodies(large) end
  -- The ids, and the spare memory of a growing string, count toward a segment's size too.
  if length * 2 >= segments.bounds().segment then segments.turn_over() end
end

-- Drops the oldest quarter, to make room in a full Redis. Returns false if nothing was left.
function segments.drop_oldest()
  local closed = redis.call('LLEN', keys.ended_segments)
  for _ = 1, math.ceil(closed / 4) do
    delete(cjson.decode(redis.call('RPOP', keys.ended_segments)))
  end
  if closed > 0 then return true end
  local has_open = redis.call('EXISTS', keys.ended) == 1
  delete(OPEN)
  return has_open
end

return segments
