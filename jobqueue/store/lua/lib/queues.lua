-- The ready lists, and the signals that wake idle workers.
--
-- An entry is the job's id, the time it became ready and, for a large body, its size.
-- `active` holds the queues that have entries, scored by when each was last served.
-- include: base

local FORMAT, MAX_QUEUES = 1, 1000
local ID_LENGTH, ENTRY_LENGTH, LARGE_BODY = 14, 27, 4096

local queues = {}
local stamp = string.format('%013.0f', now)
local turn = now + clock[2] % 1000 / 1000

function queues.key(queue)
  return K.queues .. ':' .. queue
end

function queues.entry(id, size)
  return size > LARGE_BODY and id .. stamp .. size or id .. stamp
end

function queues.since(entry)
  return tonumber(string.sub(entry, ID_LENGTH + 1, ENTRY_LENGTH))
end

-- Wakes one worker that names the queue, and one that serves every queue.
function queues.signal(queue)
  redis.call('ZADD', K.wake .. ':' .. queue, 0, '')
  redis.call('ZADD', K.wake, 0, '')
end

-- `command` is RPUSH for the back of the queue and LPUSH for its front.
function queues.add(queue, command, entries)
  if redis.call(command, queues.key(queue), unpack(entries)) == #entries then
    redis.call('ZADD', K.active, turn, queue)
    queues.signal(queue)
  end
end

-- The mark tells other callers to declare the keys of another set of queues.
local function change_catalog()
  redis.call('HSET', K.meta, 'catalog', stamp .. ' ' .. redis.call('HINCRBY', K.meta, 'serial', 1))
end

-- Returns an error, and writes nothing, if the names do not fit.
function queues.register(names)
  local new = {}
  for _, queue in ipairs(names) do
    if redis.call('SISMEMBER', K.queues, queue) == 0 then new[#new + 1] = queue end
  end
  if #new == 0 then return nil end
  if redis.call('SCARD', K.queues) + #new > MAX_QUEUES then
    return reject('QUEUES', 'Cannot add the queue "' .. new[1] .. '": a namespace holds at most '
      .. MAX_QUEUES .. ' queues. Drop one with `jobqueue clear --remove`, and keep tenants apart '
      .. 'with a guard such as Concurrency.')
  end
  redis.call('SADD', K.queues, unpack(new))
  redis.call('HSETNX', K.meta, 'format', FORMAT)
  change_catalog()
end

function queues.unregister(queue)
  redis.call('SREM', K.queues, queue)
  redis.call('SREM', K.paused, queue)
  redis.call('DEL', K.wake .. ':' .. queue)
  change_catalog()
end

local function earliest(key)
  return tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or math.huge
end

-- When a delayed job or a lane next needs a worker.
function queues.next_due()
  return math.min(earliest(K.delayed), earliest(K.timers))
end

-- Whether the caller has declared the keys of every queue there is.
function queues.all_declared()
  return (redis.call('HGET', K.meta, 'catalog') or '') == request.catalog
end
