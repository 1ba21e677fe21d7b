-- Unique keys. The hash `unique` stays as it is.
--
-- In format 1 a debounced job that followed a started one named it as its `predecessor`, and waited
-- at `unique:ID`. Now the two share a lock.

local keys = require('base.keys')
local records = require('base.records')
local unique = require('keyed.unique')

local function lock_of_predecessor(id)
  local old, converted = records.read(keys['old:states'], id), records.read(keys.records, id)
  if converted then return converted.lock end
  return old and old.unique and 'unique:' .. old.unique
end

local function failed_at(id)
  local failure = id and records.read(keys.failed, id)
  return failure and failure.failed_at or nil
end

-- A failed debounced job gave its key up. Now one without the key counts as superseded, so the key
-- goes to the last of them, unless an unfinished job has it.
local function return_key(job)
  local holder = redis.call('HGET', keys.unique, job.unique[1])
  local is_later = not holder or (failed_at(holder) or math.huge) < (failed_at(job.id) or 0)
  if is_later then unique.hold(job) end
end

-- Returns whether the job waits for its lock.
return function(job, old)
  job.unique = {old.unique, unpack(old.aliases or {})}
  if old.failed and old.debounce_until then return_key(job) end
  if old.cancelling then unique.release(job) end -- It is to stand for no new dispatch.
  if old.unique_until_started then return false end
  local is_successor = old.parked and string.find(old.parked, '^unique:')
  job.lock = is_successor and lock_of_predecessor(old.predecessor) or 'unique:' .. old.unique
  if is_successor then return true end
  if not old.failed then redis.call('HSETNX', keys.locks, job.lock, job.id) end
  return false
end
