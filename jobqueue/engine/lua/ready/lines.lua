-- Lines: the jobs of one queue that are alike in priority, tenant and guards, in order.
--
-- A line of ready jobs, `line:...`, keeps them as fifo.lua says. A line of jobs that guards
-- hold back, `parked:...`, keeps them at a gate; see guards/parked.lua. A line's record is in the
-- hash `lines` for as long as it has jobs, waiting or running.
--
-- A line whose jobs may start is `offered`: it is listed in its queue's sorted set `offers:QUEUE`,
-- where a claim finds the highest priority first, then the line with the fewest running jobs, then
-- the one that has waited longest for a turn. The set `offering` holds the queues that have offers.

local batch = require('base.batch')
local call = require('base.call')
local counters = require('base.counters')
local fifo = require('ready.fifo')
local keys = require('base.keys')
local records = require('base.records')
local visits = require('base.visits')
local wakeups = require('base.wakeups')

local TURN_LENGTH = 14
local MORE_THAN_ANY_RUNNING = 1e9

local lines = {}

-- The sorted set of a queue's offers, and the index of such sets. Suspects are offered apart, to
-- the processes that run them alone.
function lines.offers_of(queue, alone)
  if alone then return keys['offers:' .. queue .. ' alone'], keys.offering_alone end
  return keys['offers:' .. queue], keys.offering
end

-- The lines of these names, leaving out any that do not exist.
function lines.get_all(names)
  local loaded, unread, found = call.memory.lines, {}, {}
  local stored_since = call.memory.lines_since -- Each one's score in `oldest:QUEUE`.
  for _, name in ipairs(names) do
    if loaded[name] == nil then loaded[name], unread[#unread + 1] = false, name end
  end
  for i, stored in ipairs(unread[1] and redis.call('HMGET', keys.lines, unpack(unread)) or {}) do
    local line = stored and cjson.decode(stored)
    loaded[unread[i]], stored_since[unread[i]] = line, line and line.since or nil
  end
  for _, name in ipairs(names) do found[#found + 1] = loaded[name] or nil end
  return found
end

function lines.get(name)
  return call.memory.lines[name] or lines.get_all({name})[1]
end

-- Has the line saved before the call ends.
function lines.touch(line)
  call.memory.changed_lines[line.name] = line
  visits.touch('lines')
end

-- The line of this kind for a job. `traits` is whatever else sets its jobs apart.
function lines.for_job(kind, job, traits)
  local priority = job.priority or 0
  local name = kind .. ':' .. table.concat({job.queue, priority, job.tenant or '', traits}, '\t')
  local line = lines.get(name)
    or {name = name, queue = job.queue, priority = priority, size = 0, running = 0}
  line.tenant = kind == 'parked' and job.tenant or nil
  call.memory.lines[name] = line
  lines.touch(line)
  return line
end

-- Counts jobs that start or stop running. The line then goes behind the others that are as busy.
function lines.count_running(line, change)
  line.running, line.turn = math.max(0, line.running + change), nil
  lines.touch(line)
end

function lines.stopped_running(stopped)
  local names = {}
  for i, job in ipairs(stopped) do names[i], job.line = job.line, nil end
  for _, line in ipairs(lines.get_all(names)) do
    lines.count_running(line, -1)
    if line.waiting_as and line.tenant then visits.touch(line.name) end -- Its turn comes sooner.
  end
end

-- Counts ready jobs that have come or gone. `since` is when the first came, or nil if none is left.
local function resize(line, change, since)
  local size = since and line.size + change or 0
  counters.add(line.queue, 'lined', size - line.size)
  line.size, line.since, line.offered = size, since, size > 0
  lines.touch(line)
end

-- Adds a ready job. The caller saves it.
function lines.add(job, joins_at)
  local line = lines.for_job('line', job)
  job.line = line.name
  fifo.push(line.name, {job.id}, joins_at)
  resize(line, 1, joins_at and fifo.first_since(line.name) or line.since or call.now)
end

function lines.remove(job)
  local line, since = lines.get(job.line), fifo.remove(job.line, job.id)
  if line then resize(line, -1, since) end
  job.line = nil
end

-- Takes ready jobs from the front of their line, and returns their ids.
function lines.pop(line, most)
  local ids, since = fifo.pop(line.name, most)
  resize(line, -#ids, since)
  lines.count_running(line, #ids)
  return ids
end

-- Up to `most` of a queue's offered lines, the next in turn first.
function lines.offered(queue, alone, most)
  local names = redis.call('ZRANGE', lines.offers_of(queue, alone), 0, most - 1)
  for i, member in ipairs(names) do names[i] = string.sub(member, TURN_LENGTH + 1) end
  return lines.get_all(names)
end

-- How many of a queue's offered lines have at least this priority.
function lines.count_offered(queue, priority)
  local below = string.format('(%d', (1 - priority) * MORE_THAN_ANY_RUNNING)
  return redis.call('ZCOUNT', (lines.offers_of(queue)), '-inf', below)
end

-- Brings the line's entry among the offers up to date, and notes a set that changes in `relisted`.
local function list(line, add, relisted)
  if line.offered then line.turn = line.turn or records.next_serial() end
  local turn = line.offered and line.turn or nil
  if turn == line.listed then return end
  local offers = lines.offers_of(line.queue, line.alone)
  relisted[offers] = line
  if line.listed then add('ZREM', offers, line.listed .. line.name) end
  if turn then
    add('ZADD', offers, line.running - line.priority * MORE_THAN_ANY_RUNNING, turn .. line.name)
    if not line.listed and not line.alone then wakeups.set(line.queue, true) end
  end
  line.listed = turn
end

-- Writes the lines that were touched. `oldest:QUEUE` has each line by when its oldest job came.
function lines.save()
  local add, send = batch.new()
  local relisted, stored_since = {}, call.memory.lines_since
  for name, line in pairs(call.memory.changed_lines) do
    if line.size == 0 then line.offered, line.since = nil, nil end
    list(line, add, relisted)
    if line.since ~= stored_since[name] then
      local oldest = keys['oldest:' .. line.queue]
      if line.since then add('ZADD', oldest, line.since, name) else add('ZREM', oldest, name) end
      stored_since[name] = line.since
    end
    if line.size > 0 or line.running > 0 then
      add('HSET', keys.lines, name, cjson.encode(line))
    else
      add('HDEL', keys.lines, name)
    end
  end
  call.memory.changed_lines = nil
  send()
  for offers, line in pairs(relisted) do
    local _, index = lines.offers_of(line.queue, line.alone)
    if redis.call('EXISTS', offers) == 1 then
      redis.call('ZADD', index, 'NX', call.exact_now, line.queue)
    else
      redis.call('ZREM', index, line.queue)
    end
  end
end

return lines
