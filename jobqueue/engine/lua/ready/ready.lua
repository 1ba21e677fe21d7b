-- The way into and out of a queue. No script outside this folder knows how ready jobs are kept.
--
-- A plain job goes in the list `queues:NAME`, and the sorted set `active` holds the queues whose
-- lists have entries, by when each was last served. A job with a priority or a tenant goes in a
-- line of its kind; see lines.lua.

local call = require('base.call')
local keys = require('base.keys')
local lists = require('ready.lists')

local NEWLINE = 10

local ready = {}

function ready.list_of(queue)
  return keys.queues .. ':' .. queue
end

local function activate(queue)
  redis.call('ZADD', keys.active, call.digits(call.now), queue)
  require('base.signals').set(queue, true)
end

-- How many jobs have been pushed deep into the plain list, with `more` that just were.
function ready.count_deep_pushes(queue, more)
  local field = queue .. ' pushes:deep'
  if more then return redis.call('HINCRBY', keys.counts, field, call.digits(more)) end
  return tonumber(redis.call('HGET', keys.counts, field)) or 0
end

-- A job with no state record carries its mark as the first entry of its body's second line. For a
-- huge body, a record costs less than a copy.
local function add_marks(queue, ids, bodies, first, mark)
  local start = string.format('\n{"mark":%d', mark)
  local only_entry, first_entry = start .. '}\n', start .. ','
  for i = first, first + #ids - 1 do
    local body = bodies[i]
    local header_end = string.find(body, '\n', 1, true)
    if #body > lists.HUGE_BODY then
      require('core.jobs').save({id = ids[i - first + 1], queue = queue, mark = mark})
    elseif header_end then
      local entry = string.byte(body, header_end + 1) == NEWLINE and only_entry or first_entry
      bodies[i] = string.sub(body, 1, header_end - 1) .. entry .. string.sub(body, header_end + 2)
    end
  end
end

function ready.mark_in(body)
  return tonumber(string.match(body, '^[^\n]*\n{"mark":(%d+)'))
end

-- Adds new jobs that have no state record. The body of ids[i] is bodies[first + i - 1], which the
-- caller stores afterwards.
function ready.add_bare(queue, ids, bodies, first)
  local entries = {}
  for i = 1, #ids do entries[i] = lists.entry(ids[i], #bodies[first + i - 1]) end
  local length = redis.call('RPUSH', ready.list_of(queue), unpack(entries))
  if length == #ids then activate(queue) end
  if length > lists.DEEP then
    add_marks(queue, ids, bodies, first, ready.count_deep_pushes(queue, #ids))
  end
end

-- Adds a job at the back or the 'front' of those like it, and saves it.
function ready.add(job, side)
  local entry = lists.entry(job.id, redis.call('HSTRLEN', keys.jobs, job.id))
  job.mark = nil
  if job.priority or job.tenant then
    require('ready.lines').add(job, entry, side)
  else
    local length = lists.push(ready.list_of(job.queue), entry, side)
    if length == 1 then activate(job.queue) end
    if lists.is_deep(length, side) then job.mark = ready.count_deep_pushes(job.queue, 1) end
  end
  require('core.jobs').save(job)
end

-- Takes jobs from the front of a queue's plain list. Returns their ids, and whether it has more.
-- The queue then goes behind the others. That is skipped if it `is_only_one`: no other has work.
function ready.pop(queue, most, is_only_one)
  local key = ready.list_of(queue)
  local ids = lists.pop(key, most)
  local is_cut_short = #ids == most or call.budget.bytes <= 0
  local has_more = is_cut_short and redis.call('EXISTS', key) == 1
  if not has_more then
    redis.call('ZREM', keys.active, queue)
  elseif not is_only_one then
    redis.call('ZADD', keys.active, call.exact_now, queue)
  end
  return ids, has_more
end

return ready
