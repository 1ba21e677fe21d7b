-- A job's waits and its mailbox, which are both among its notes.
--
-- Whatever a job can wait for arrives as a signal: one that the app sends, a child's outcome, or
-- the early end of a sleep. Each has the `key` of the wait that it is for. Scripts only append
-- signals and wake the job, and its next run works out what they mean.
--
-- A job that waits is at the gate `KIND:NAME`, with that key as its rank.

local call = require('base.call')
local jobs = require('core.jobs')
local keys = require('base.keys')
local moves = require('core.moves')
local notes = require('core.notes')
local records = require('base.records')
local waits = require('core.waits')

local CAPACITY = 1000
local STOPS_KEPT = 20
local MOST_NOTES_IN_HISTORY = 600
local IN_TIMELINE = {
  at = true, wait = true, began = true, steps = true, due = true, ended = true, took = true,
  child = true, signal = true, signals = true, stop = true,
}

local mailbox = {}

local function count(id, field)
  return tonumber(redis.call('HGET', notes.key_of(id), field)) or 0
end

-- Adds `facts` about the job's wait of this number: the fields of `Wait` in durable/mailbox.py, or
-- how long it `lasts` in place of when it is `due`. A fact that is there already stands, but for
-- those about a child's last failure.
function mailbox.note_wait(job, number, facts)
  local key = notes.key_of(job.id)
  job.has_run, job.has_journal = true, true
  if facts.lasts then facts.due, facts.lasts = call.digits(call.now + facts.lasts + 1), nil end
  for fact, value in pairs(facts) do
    local is_new = redis.call('HSETNX', key, fact .. ':' .. number, value) == 1
    if fact == 'raised' or fact == 'failed_as' then
      redis.call('HSET', key, fact .. ':' .. number, value)
    end
    if is_new and fact == 'took' then redis.call('HINCRBY', key, 'untaken', -1) end
    if is_new and fact == 'owns' then redis.call('HSET', key, 'last_child', number) end
  end
end

-- Notes for the timeline that a run has ended at a wait: when, at which gate and on which holder.
-- `notes.add_pause` would do, but its one long field makes Redis store the hash in thrice the size.
local function note_stop(job, slot, gate)
  local times = string.format('%d %d', job.since or call.now, call.now)
  redis.call('HSET', notes.key_of(job.id), 'stop:' .. slot, times, 'stop:' .. slot .. ':at', gate,
    'stop:' .. slot .. ':on', call.request.holder)
end

-- The job's run has ended at the wait {number, key}, having read the first `seen` signals.
function mailbox.park(job, wait)
  local key = notes.key_of(job.id)
  local gate, due = unpack(redis.call('HMGET', key, 'wait:' .. wait.number, 'due:' .. wait.number))
  note_stop(job, wait.number % STOPS_KEPT, gate or 'wait')
  for number = wait.seen + 1, count(job.id, 'signals') do
    if records.read(key, 'signal:' .. number).key == wait.key then return moves.make_ready(job) end
  end
  -- After a rollback of Redis the wait may be unknown, and the next run begins it again.
  if not gate or (tonumber(due) or math.huge) <= call.now then return moves.make_ready(job) end
  if require('core.cancelling').end_if_called_off(job) then return end
  waits.park(job, gate, wait.key, tonumber(due))
end

-- For history: the notes that the timeline of a job that has waited is drawn from, if they are few.
function mailbox.without_values(id)
  local key, kept = notes.key_of(id), {}
  if redis.call('HEXISTS', key, 'wait:1') == 0 then return nil end
  if redis.call('HLEN', key) > MOST_NOTES_IN_HISTORY then return nil end
  local fields = {}
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if IN_TIMELINE[string.match(field, '^%a*')] then fields[#fields + 1] = field end
  end
  for i, value in ipairs(redis.call('HMGET', key, unpack(fields))) do kept[fields[i]] = value end
  return kept
end

local function wake(job, key)
  if job.rank ~= key then return end
  -- A job that is being ended has left its gate, though its stored record does not say so.
  local member = waits.member(job.gate, job.rank, job.id)
  if not redis.call('ZSCORE', keys.waiting, member) then return end
  waits.leave(job)
  moves.make_ready(job)
end

-- Adds a signal to the mailbox of the job `to`. One that has a `once` is added once under that.
-- Returns 'absent' if this store does not have the job, and 'full' if a signal that `may_bounce`
-- finds no room.
function mailbox.deliver(to, signal)
  local job, key = jobs.find(to), notes.key_of(to)
  if not job or job.moving or job.notice then return 'absent' end
  if signal.may_bounce and count(to, 'untaken') >= CAPACITY then return 'full' end
  if signal.once and redis.call('HSETNX', key, 'once:' .. signal.once, '') == 0 then return nil end
  local number = redis.call('HINCRBY', key, 'signals', 1)
  local about = {key = signal.key, at = call.now, outcome = signal.outcome}
  redis.call('HSET', key, 'signal:' .. number, cjson.encode(about),
    'value:' .. number, signal.value or '')
  if not signal.outcome then redis.call('HINCRBY', key, 'untaken', 1) end
  if not job.has_journal then
    job.has_journal = true
    jobs.save(job)
  end
  wake(job, signal.key)
  return nil
end

-- Queues a hook job for what a script cannot do itself; see worker/execution/waits/errands.py.
-- The notes of the job `id` stay until it has run.
function mailbox.send_errand(queue, id, errand)
  local job = {id = jobs.new_id(id), queue = queue, notice = {id = id, errand = errand}}
  require('core.queues').register({queue})
  redis.call('HSET', keys.jobs, job.id, '[1,"jobqueue.errand","' .. queue .. '"]\n\n{}')
  notes.count_hook_job(id, 1)
  moves.make_ready(job, 'front')
end

-- The same as `deliver`, but a job that may be in another store gets it by an errand in `queue`.
function mailbox.post(to, queue, signal)
  local refusal = mailbox.deliver(to, signal)
  if refusal ~= 'absent' or not call.request.address then return refusal end
  signal.may_bounce = nil
  mailbox.send_errand(queue, to, {signal = signal})
  return nil
end

-- For a group of envelopes that are signals; see core/placing.lua. One that is refused is noted
-- among the `duplicates`, under 'refusal of ID'.
function mailbox.place(group, first_body, duplicates)
  local to, large = duplicates[group.signal.to] or group.signal.to, call.request.large or {}
  for i, id in ipairs(group.ids) do
    local value = large[id] and redis.call('GET', require('core.bodies').key_of(id))
      or call.arguments[first_body + i - 1]
    local signal = {key = group.signal.key, may_bounce = group.signal.may_bounce, value = value}
    duplicates['refusal of ' .. id] = mailbox.post(to, group.signal.queue, signal)
  end
end

return mailbox
