-- Where history is kept: in numbered segments, of which the newest is open for appending.
--
-- A segment is three strings: its entries, and the ids in them that have `succeeded` and that were
-- `cancelled`. An id is thus found without reading any entry. The open segment is `ended`,
-- `ended:succeeded` and `ended:cancelled`; closed ones have their number after `ended`, and are
-- listed in `ended_segments`, the newest first. trimming.lua closes and drops them.
--
-- A large body is not copied: it stays under its own key. A fourth string, `:large`, has the id and
-- the size of each that goes with the segment.

local call = require('base.call')
local keys = require('base.keys')

local DEFAULT_BOUNDS = {age = 24 * 3600 * 1000, size = 16 * 1024 * 1024, segment = 256 * 1024}
local TIME_DIGITS, ID_LENGTH = 13, 14
local LARGE_BATCH = 4096
local OPEN = {is_open = true}

local segments = {OPEN = OPEN}

-- Workers send their settings. Other callers go by those that a worker has last stored.
function segments.bounds()
  if call.request.history then return call.request.history end
  local known = call.memory.history
  known.bounds = known.bounds or require('base.records').read(keys.meta, 'history')
  return known.bounds or DEFAULT_BOUNDS
end

-- A segment takes entries for at most a 24th of the age, and its last one gets the whole age.
function segments.time_left(opened_at)
  return opened_at + math.floor(segments.bounds().age * 25 / 24) - call.now
end

function segments.key(segment, part)
  return keys['ended' .. (segment.is_open and '' or ':' .. segment.number) .. part]
end

function segments.each_large_body(segment)
  return string.gmatch(redis.call('GET', segments.key(segment, ':large')) or '', '(%w+) (%d+) ')
end

local function large_bytes(segment)
  local bytes = 0
  for _, size in segments.each_large_body(segment) do bytes = bytes + size end
  return bytes
end

function segments.describe_open()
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
  local open, closed, position = segments.describe_open(), nil, 0
  return function()
    local segment = open
    open = nil
    if not segment then
      closed, position = closed or redis.call('LRANGE', keys.ended_segments, 0, -1), position + 1
      segment = closed[position] and cjson.decode(closed[position])
    end
    if segment and segments.time_left(segment.opened_at) > 0 then return segment end
  end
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
  call.expire(key, segments.time_left(redis.call('GETRANGE', keys.ended, 0, TIME_DIGITS - 1)))
end

-- Returns the bytes of all the large bodies that the open segment now has.
local function keep_large_bodies(ids)
  local entries = {}
  for i, size in ipairs(redis.call('HMGET', keys.large, unpack(ids))) do
    if size then
      call.expire(require('core.bodies').key_of(ids[i]), segments.time_left(call.now))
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
    call.expire(keys.ended, segments.time_left(call.now))
    redis.call('DEL', keys['ended:succeeded'], keys['ended:cancelled'], keys['ended:large'])
  end
  append_part(':' .. outcome, ids)
  if large[1] then length = length + keep_large_bodies(large) end
  -- The ids, and the spare memory of a growing string, count toward a segment's size too.
  if length * 2 >= segments.bounds().segment then require('history.trimming').turn_over() end
end

return segments
