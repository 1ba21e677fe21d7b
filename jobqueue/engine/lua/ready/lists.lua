-- Lists of ready jobs: each queue's plain list, and those of its lines.
--
-- An entry is the job's id, the time at which it became ready and, for a large body, its size.

local call = require('base.call')
local jobs = require('core.jobs')

local ID_LENGTH = jobs.ID_LENGTH
local ENTRY_LENGTH = ID_LENGTH + 13
local LARGE_BODY = 4096

local lists = {
  DEEP = 1000, -- A job that is pushed behind this many gets a mark; see places.lua.
  -- Lua reads every byte of a string that it is given, so a body above this is kept out of it.
  HUGE_BODY = 32 * 1024,
}

function lists.entry(id, size)
  if size > LARGE_BODY then return id .. call.stamp .. call.digits(size) end
  return id .. call.stamp
end

function lists.ready_since(entry)
  return tonumber(string.sub(entry, ID_LENGTH + 1, ENTRY_LENGTH))
end

-- Adds an entry at the back or the 'front', and returns the list's new length. At the front it
-- takes the time of the entry behind it, so that the first entry always shows the longest wait.
function lists.push(key, entry, side)
  if side ~= 'front' then return redis.call('RPUSH', key, entry) end
  local first = redis.call('LINDEX', key, 0)
  if first then
    local since = string.sub(first, ID_LENGTH + 1, ENTRY_LENGTH)
    entry = string.sub(entry, 1, ID_LENGTH) .. since .. string.sub(entry, ENTRY_LENGTH + 1)
  end
  return redis.call('LPUSH', key, entry)
end

-- Whether the push that has made a list this long was a deep one.
function lists.is_deep(length, side)
  return length > lists.DEEP and side ~= 'front'
end

-- Takes up to `most` jobs from the front, or fewer if their bodies spend the call's budget.
-- Returns their ids, and when the last became ready. By id, `call.memory.ready_at` has that time
-- for each, and `call.memory.huge` says whose body is huge.
function lists.pop(key, most)
  local entries = redis.call('LPOP', key, call.digits(most)) or {}
  local ids, ready_at, budget, sub = {}, call.memory.ready_at, call.budget, string.sub
  local last_stamp, since
  for i = 1, #entries do
    if budget.bytes <= 0 then
      for unwanted = #entries, i, -1 do redis.call('LPUSH', key, entries[unwanted]) end
      break
    end
    local entry = entries[i]
    local id, stamp = sub(entry, 1, ID_LENGTH), sub(entry, ID_LENGTH + 1, ENTRY_LENGTH)
    if stamp ~= last_stamp then last_stamp, since = stamp, tonumber(stamp) end
    ids[i], ready_at[id] = id, since
    if #entry > ENTRY_LENGTH then
      local size = tonumber(sub(entry, ENTRY_LENGTH + 1))
      budget.bytes = budget.bytes - size
      if size > lists.HUGE_BODY then call.memory.huge[id] = true end
    end
  end
  return ids, since
end

return lists
