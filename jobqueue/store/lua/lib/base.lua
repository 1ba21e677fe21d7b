-- What every script starts from: its request, Redis's clock, counters and receipts.
--
-- ARGV[1] is the request, as JSON. Further arguments are bodies. `K` holds the keys that the
-- script mentions; the loader writes that table and declares them.

local request = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000) + (request.skew or 0)

-- The clock is rounded down, so one millisecond more keeps a job from starting early.
local function after(wait)
  return wait > 0 and now + wait + 1 or now
end

-- What one call may do on its own initiative, so that it never blocks Redis for long.
local budget = {items = 500, bytes = 4 * 1024 * 1024}

local function has_budget()
  return budget.items > 0 and budget.bytes > 0
end

local function reject(code, text)
  return redis.error_reply('JQ ' .. code .. ' ' .. text)
end

-- At `maxmemory` Redis judges a script by its first write. One that begins by removing runs to
-- its end, which lets workers and operators drain a full server.
local function run_even_when_full()
  redis.call('HDEL', K.meta, '')
end

local function read(key, field)
  local json = redis.call('HGET', key, field)
  return json and cjson.decode(json) or nil
end

local function write(key, field, value)
  redis.call('HSET', key, field, cjson.encode(value))
end

local counted = {}

local function count(queue, what, change)
  local field = queue .. ' ' .. what
  counted[field] = (counted[field] or 0) + change
end

local function save_counts()
  for field, change in pairs(counted) do
    if change ~= 0 then redis.call('HINCRBY', K.counts, field, change) end
  end
end
