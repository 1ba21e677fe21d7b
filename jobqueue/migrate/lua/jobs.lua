-- Jobs' records, and their locks. A record of format 1 did not say which state its job was in.

local call = require('base.call')
local convert_body = require('migrate.bodies')
local counters = require('base.counters')
local deadlines = require('core.deadlines')
local fifo = require('ready.fifo')
local jobs = require('core.jobs')
local keys = require('base.keys')
local locks = require('keyed.locks')
local notes = require('core.notes')
local progress = require('migrate.progress')
local records = require('base.records')
local waits = require('core.waits')

local UNCHANGED = {
  'id', 'queue', 'name', 'dispatched_at', 'events', 'priority', 'tenant', 'partition',
  'partition_by', 'notice', 'tries', 'redrives', 'retry_for', 'start_within', 'start_by',
  'has_run', 'unrepeatable', 'crashes', 'losses', 'timed_out', 'guards', 'turn', 'tries_left',
  'next_redrive', 'failed_call_at', 'unique_until_started', 'debounce_until', 'skip_failed', 'flow',
  'position', 'reported', 'callback_of', 'results',
}

local convert = {}

local function fields_of(old)
  local job = {backoff = old.wait, retry_until = old.expires}
  for _, field in ipairs(UNCHANGED) do job[field] = old[field] end
  -- Format 1 left it on a job that had got its unique key, where it would now mean a wait for that.
  if old.predecessor or old.order then job.due = old.due end
  if old.cancelling then job.cancelling = 'now' end
  if old.last_try then job.tries_left = 1 end
  if old.overrunning then job.has_run = true end
  if old.steps or old.has_checkpoint then job.has_journal = true end
  if old.order then job.lock, job.place = 'order:' .. old.order, old.place end
  if old.unreadable_since then
    job.unreadable = {why = old.unreadable or 'it is unreadable', since = old.unreadable_since}
  end
  job.callback_of = job.callback_of or string.match(old.parked or '', '^callback:([^\n]+)')
  return job
end

-- 0.1.0 had the timers of all queues in one set, and none in the record.
local function timer_of(old)
  return tonumber(redis.call('ZSCORE', keys.delayed, old.id)) or old.alarm
end

local function is_in(name, id)
  return name and redis.call('ZSCORE', fifo.key_of(name), id)
end

local function keep_failed(job, old)
  counters.add(job.queue, 'failed', 1)
  if locks.is_kept_on_failure(job) then counters.add(job.queue, 'blocked', 1) end
  if old.redrive_at then deadlines.set_timer(job, old.redrive_at) end
  job.state, job.since = 'failed', (records.read(keys.failed, job.id) or {}).failed_at or call.now
  jobs.save(job)
end

local function keep_waiting(job, old, waits_for_lock)
  if waits_for_lock then
    redis.call('ZREM', keys.waiting, old.parked)
    job.place = records.next_serial()
    return waits.park(job, job.lock, job.place)
  end
  local gate, rank_and_id = string.match(old.parked, '^(.*)\n(.*)')
  -- Only 0.1.0 has a gate for each guard and queue, or for each queue's suspects.
  if string.find(gate, '\n') or string.find(gate, '^alone:') then
    redis.call('SADD', keys['old:guard_gates'], gate)
  end
  waits.park(job, gate, string.sub(rank_and_id, 1, -jobs.ID_LENGTH - 1))
end

-- The steps before this one have put the ready and the running jobs in their places.
local function place(job, old, waits_for_lock)
  local is_running = redis.call('HEXISTS', keys.running, job.id) == 1
  if is_running then job.start_within, job.start_by = nil, nil end -- It may have started.
  if is_running or is_in(old.line, job.id) then job.line = old.line end
  if is_running or job.line or is_in(job.queue, job.id) then
    job.state, job.since = is_running and 'running' or 'ready', old.moved_at or call.now
    return jobs.save(job)
  end
  progress.count_job()
  if old.failed then return keep_failed(job, old) end
  if old.parked then
    keep_waiting(job, old, waits_for_lock)
  else
    waits.park(job, nil, nil, timer_of(old) or call.now)
  end
  job.since = old.moved_at or job.since
  jobs.save(job)
end

function convert.record(id, stored)
  local old = cjson.decode(stored)
  if not convert_body(id) then return end
  local job = fields_of(old)
  if old.flow and not old.dispatched_at then -- Only 0.1.0 left that out.
    require('migrate.workflows').list_later(job, require('core.activity').name_of(job))
  end
  place(job, old, old.unique and require('migrate.unique')(job, old))
  if old.notice then notes.count_hook_job(old.notice.id, 1) end
  if old.errors_dropped then
    redis.call('HSET', notes.key_of(id), 'errors_dropped', old.errors_dropped)
  end
  -- For migrate/partitions.py.
  if old.forwards then redis.call('HSET', keys['old:forwards'], id, old.forwards) end
  if old.forward_to then redis.call('HSET', keys['old:forward_to'], id, old.forward_to) end
end

function convert.overrun(id, stored)
  local run = cjson.decode(stored)
  run.lock, run.order = run.order and 'order:' .. run.order, nil
  records.write(keys.overruns, id, run)
end

-- 0.1.0 could delete the key's holder without passing the key on.
function convert.ordering_key(key, holder)
  redis.call('HSET', keys.locks, 'order:' .. key, holder)
  if not jobs.load(holder) then locks.release('order:' .. key, holder) end
end

return convert
