-- Ordering keys: the jobs of one key run one at a time, in the order of their dispatch.
--
-- The hash `ordering` maps each key to the job that holds it. That job goes its way like any other,
-- through delays, guards, retries and crashes. The rest wait in the lane `order:KEY`, and the first
-- of them gets the key when the holder ends. A failed job keeps it, unless it has `skip_failed`.

local counters = require('base.counters')
local keys = require('base.keys')
local lanes = require('core.lanes')
local moves = require('core.moves')
local records = require('base.records')

local ordering = {}

local function give_key(job, due)
  redis.call('HSET', keys.ordering, job.order, job.id)
  job.holds_key, job.due = true, nil
  moves.run_at(job, due)
end

-- Gives the key to the job that is next, or frees it.
function ordering.pass_on(key)
  local member = lanes.front('order:' .. key, 1)[1]
  if not member then return redis.call('HDEL', keys.ordering, key) end
  local job = lanes.let_out(member)
  if not job then return ordering.pass_on(key) end
  give_key(job, job.due)
end

local function stop_blocking(job)
  if job.blocks_key then counters.add(job.queue, 'blocked', -1) end
  job.blocks_key = nil
end

-- 0.1.0 deletes a job without passing its key on.
local function is_gone(id)
  return redis.call('HEXISTS', keys.states, id) + redis.call('HEXISTS', keys.overruns, id) == 0
end

-- For a new job, or a failed one's new round. That keeps the `place` of its first dispatch.
function ordering.join(job, due)
  stop_blocking(job)
  job.place = job.place or records.next_serial()
  local holder = redis.call('HGET', keys.ordering, job.order)
  if not holder or holder == job.id then return give_key(job, due) end
  job.due = due
  lanes.park(job, 'order:' .. job.order, job.place)
  if is_gone(holder) then ordering.pass_on(job.order) end
end

-- The job has ended. If a run of it goes on, core/overruns.lua passes the key on when that stops.
function ordering.free(job, reason)
  stop_blocking(job)
  if reason == 'failed' and not job.skip_failed then
    job.blocks_key = true
    return counters.add(job.queue, 'blocked', 1)
  end
  job.holds_key = nil
  if not job.overrunning then ordering.pass_on(job.order) end
end

return ordering
