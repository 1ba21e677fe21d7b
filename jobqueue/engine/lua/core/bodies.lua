-- Jobs' bodies, in the hash `jobs`.
--
-- Lua reads every byte of a string that it is given. So a large body has a key of its own,
-- `body:ID`, which clients write and read with plain commands. `jobs` then has only its first line,
-- and the hash `large` has its size.
--
-- A producer writes such a key, with an expiry, just before the script that lists it in
-- `request.large`: id -> size.

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')

local LONGEST_HEADER = 1024

local bodies = {}

function bodies.key_of(id)
  return keys.body .. ':' .. id
end

local function any_is_large()
  if call.has_large_bodies == nil then
    call.has_large_bodies = redis.call('EXISTS', keys.large) == 1
  end
  return call.has_large_bodies
end

local function mark_large(id, size)
  redis.call('PERSIST', bodies.key_of(id))
  redis.call('HSET', keys.large, id, size)
  call.has_large_bodies = true
end

-- Returns a rejection if a large body has not arrived, as when Redis was full.
function bodies.check_arrived()
  for id in pairs(call.request.large) do
    if redis.call('EXISTS', bodies.key_of(id)) == 0 then
      return frame.reject('BODY', 'it did not take a large payload')
    end
  end
  return nil
end

-- Deletes the large bodies that came with the call and that no job has taken.
function bodies.discard_unused()
  for id in pairs(call.request.large) do
    if redis.call('HEXISTS', keys.large, id) == 0 then redis.call('UNLINK', bodies.key_of(id)) end
  end
end

-- The body of ids[i] is the call's argument `first + i - 1`.
function bodies.store(ids, first)
  local fields, arguments, large = {}, call.arguments, call.request.large
  for i = 1, #ids do fields[2 * i - 1], fields[2 * i] = ids[i], arguments[first + i - 1] end
  redis.call('HSET', keys.jobs, unpack(fields))
  for _, id in ipairs(large and ids or {}) do
    if large[id] then mark_large(id, large[id]) end
  end
end

local function naming_queue(body, queue)
  local from, to = string.match(body, '^%[%d+,"[^"]+","()[^"]+()')
  return string.sub(body, 1, from - 1) .. queue .. string.sub(body, to)
end

-- Gives a job the body that came, as the argument `position`, under the id `sent_as`. History
-- goes by the queue in a body's header, so that stays the job's own.
function bodies.replace(job, sent_as, position)
  local body, key = call.arguments[position], bodies.key_of(job.id)
  local _, named_queue = bodies.read_header(body)
  local is_elsewhere = named_queue and named_queue ~= job.queue
  bodies.delete({job.id})
  redis.call('HSET', keys.jobs, job.id, is_elsewhere and naming_queue(body, job.queue) or body)
  if not (call.request.large and call.request.large[sent_as]) then return end
  redis.call('RENAME', bodies.key_of(sent_as), key)
  if is_elsewhere then redis.call('SET', key, naming_queue(redis.call('GET', key), job.queue)) end
  mark_large(job.id, redis.call('STRLEN', key))
end

function bodies.copy(id, to_id)
  local body, size = redis.call('HGET', keys.jobs, id) or '', redis.call('HGET', keys.large, id)
  call.budget.bytes = call.budget.bytes - #body - (tonumber(size) or 0)
  redis.call('HSET', keys.jobs, to_id, body)
  if not size then return end
  redis.call('COPY', bodies.key_of(id), bodies.key_of(to_id))
  mark_large(to_id, size)
end

-- A large body that history has taken over is no longer in `large`, and so stays.
function bodies.delete(ids)
  redis.call('HDEL', keys.jobs, unpack(ids))
  if not any_is_large() then return end
  for i, size in ipairs(redis.call('HMGET', keys.large, unpack(ids))) do
    if size then redis.call('UNLINK', bodies.key_of(ids[i])) end
  end
  redis.call('HDEL', keys.large, unpack(ids))
end

-- How many of these jobs a worker may be given before their large bodies spend the call's budget.
function bodies.count_that_fit(ids)
  if not (ids[1] and any_is_large()) then return #ids end
  for i, size in ipairs(redis.call('HMGET', keys.large, unpack(ids))) do
    if call.budget.bytes <= 0 then return i - 1 end
    call.budget.bytes = call.budget.bytes - (tonumber(size) or 0)
  end
  return #ids
end

-- The class and the queue in a body's first line, which is all that a script reads of it.
function bodies.read_header(body)
  return string.match(string.sub(body, 1, LONGEST_HEADER), '^%[%d+,"([^"\n]+)","([^"\n]+)"')
end

return bodies
