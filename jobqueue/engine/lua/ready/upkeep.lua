-- What operators do with a queue's ready jobs: measure their wait, clear them, resume them.

local call = require('base.call')
local ending = require('core.ending')
local jobs = require('core.jobs')
local keys = require('base.keys')
local lines = require('ready.lines')
local lists = require('ready.lists')
local ready = require('ready.ready')
local signals = require('base.signals')

local LINES_LOOKED_AT = 10

local upkeep = {}

-- Takes entries off the front of a line, or with no line off the plain list, and loads their jobs.
local function pop(queue, line, most)
  local ids = line and lines.pop(line, most) or ready.pop(queue, most)
  for i, id in ipairs(ids) do ids[i] = jobs.load(id, queue) end
  return ids
end

-- The first entry that is no marker of a cancelled job, and how many markers are ahead of it.
local function first_job(key)
  local markers = 0
  while true do
    local entry = redis.call('LINDEX', key, markers)
    if not entry or not call.has_budget() then return entry, markers end
    if not jobs.load(string.sub(entry, 1, jobs.ID_LENGTH)).cancelled then return entry, markers end
    markers, call.budget.items = markers + 1, call.budget.items - 1
  end
end

-- Drops the markers of cancelled jobs from the front.
function upkeep.trim(queue, line)
  local _, markers = first_job(line and keys[line.name] or ready.list_of(queue))
  for _, marker in ipairs(markers > 0 and pop(queue, line, markers) or {}) do
    ending.drop(marker)
  end
end

-- Since when the queue's longest-waiting job has been ready, or parked at a guard.
function upkeep.waiting_since(queue)
  local first = first_job(ready.list_of(queue))
  local since = first and lists.ready_since(first) or math.huge
  local oldest = redis.call('ZRANGE', keys['oldest:' .. queue], 0, LINES_LOOKED_AT - 1)
  for _, line in ipairs(lines.get_all(oldest)) do
    local entry = not line.guards and first_job(keys[line.name])
    if entry then since = math.min(since, lists.ready_since(entry)) end
    if line.guards then since = math.min(since, line.since) end
  end
  return since
end

-- The plain list's entries, those of cancelled jobs included.
function upkeep.length(queue)
  return redis.call('LLEN', ready.list_of(queue))
end

-- Deletes up to `most` jobs that were ready by the time `before`, from a line or with no line from
-- the plain list. Hook jobs stay, since failures must be announced. Returns how many it deleted,
-- and whether it has reached the end.
function upkeep.clear(queue, line, most, before)
  local key = line and keys[line.name] or ready.list_of(queue)
  local count, deleted = 0, 0
  for _, entry in ipairs(redis.call('LRANGE', key, 0, most - 1)) do
    if lists.ready_since(entry) > before then break end
    count = count + 1
  end
  call.budget.bytes = math.huge -- No body is read.
  for _, job in ipairs(count > 0 and pop(queue, line, count) or {}) do
    if job.notice then
      if job.line then lines.stopped_running({job}) end
      ready.add(job)
    else
      if not job.cancelled then deleted = deleted + 1 end
      ending.drop(job)
    end
  end
  return deleted, count < most
end

-- After a pause, the queue is first in turn.
function upkeep.resume(queue)
  redis.call('ZADD', keys.active, 'XX', 0, queue)
  redis.call('ZADD', keys.offering, 'XX', 0, queue)
  signals.set(queue, true)
end

return upkeep
