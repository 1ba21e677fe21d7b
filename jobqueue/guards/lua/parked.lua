-- Lines of jobs that guards hold back. ready/lines.lua explains lines; these have, as well:
--   guards          the specs of all the guards that its jobs must pass
--   guard           the one that last refused it, under which its jobs count as waiting
--   is_last_try     its jobs are on their last try behind a breaker
--   retried         its jobs are retries, which a retry budget holds back
--   alone           its jobs are suspects
--   asked_at        when one of its jobs last asked, and so confirmed its `guards`
--   first_rank      the rank of its first job; see `join`
--   is_weighted     its jobs have costs; once a claim has looked, `costs` has its next start's
--   group_size      its jobs are taken in groups; see gathering/groups.lua
--
-- A line is either offered to its queue, or waits at its `guard`. When another guard refuses it,
-- the whole line moves there in one step, however many jobs it has.

local call = require('base.call')
local guards = require('guards.guards')
local jobs = require('core.jobs')
local keys = require('base.keys')
local lines = require('ready.lines')
local records = require('base.records')
local visits = require('base.visits')
local waiting = require('guards.waiting')
local waits = require('core.waits')

local TIME_DIGITS = 13
local MANY_TRIES = 100
local ASK_AGAIN_AFTER = 10000

local parked = {}

-- Jobs at the line's gate are sorted by this `rank` and then by their `turn`. A turn is the time at
-- which the job was first parked, and a serial, so one that comes back keeps its place.
function parked.join(line, job, rank)
  job.turn = job.turn or call.stamp .. records.next_serial()
  waits.park(job, line.name, string.format('%013d', rank) .. job.turn)
  line.size, line.created_at = line.size + 1, line.created_at or call.now
  local guard = line.guard and waiting.guard_of(line)
  if guard then guard.parked = guard.parked + 1 end
  visits.touch(line.name)
end

-- The `rank` that a member joined with, and when it was first parked.
function parked.read_rank(line, member)
  local place = string.sub(member, #line.name + 2)
  return tonumber(string.sub(place, 1, TIME_DIGITS)),
    tonumber(string.sub(place, TIME_DIGITS + 1, 2 * TIME_DIGITS))
end

function parked.first_parked_at(job)
  return tonumber(string.sub(job.turn, 1, TIME_DIGITS))
end

-- When the line's jobs have to ask anew, since one of their guards has left the code. During a
-- deploy a worker with the old code may still ask for that guard. The line is then good for
-- ASK_AGAIN_AFTER, so that its jobs do not ask over and over.
function parked.outdated_at(line)
  local time = math.huge
  for _, spec in ipairs(line.guards) do
    local retired_at = guards.retired_at(spec)
    if retired_at and line.asked_at < retired_at then return retired_at end
    if retired_at then time = line.asked_at + ASK_AGAIN_AFTER end
  end
  return time
end

-- For a flag in a line's record: true, or nil so that it is left out.
local function flag(condition)
  return condition and true or nil
end

-- Parks a job that the guard `refusing` has turned away. `specs` are those of all its guards.
--
-- Behind a breaker, jobs with more tries left go first, and last tries in the order of their
-- failures. Elsewhere jobs keep the order in which they came.
function parked.park(job, specs, refusing)
  local names, has = {}, {}
  for i, spec in ipairs(specs) do
    names[i], has[string.match(spec.id, '^%a+')] = spec.id, true
  end
  local is_last_try = flag(has.breaker and job.tries_left == 1)
  local retried = flag(has.budget and jobs.is_retry(job))
  local alone = flag(jobs.is_suspect(job))
  if is_last_try then table.insert(names, 'last try') end
  if retried then table.insert(names, 'retried') end
  if alone then table.insert(names, 'alone') end
  local gather = job.gather and job.gather.lead and job.gather
  if gather then table.insert(names, 'gather:' .. gather.group) end

  local line = lines.for_job('parked', job, table.concat(names, '\t'))
  line.guards, line.asked_at = specs, call.now
  line.is_last_try, line.retried, line.alone = is_last_try, retried, alone
  line.is_weighted, line.group_size = line.is_weighted or flag(job.costs), gather and gather.size
  if line.size == 0 then
    line.costs = nil
    waiting.wait_at(line, refusing)
  end
  if parked.outdated_at(line) < math.huge then require('guards.review').plan(line) end
  local rank = 0
  if is_last_try then
    rank = job.failed_call_at or 0
  elseif has.breaker then
    rank = MANY_TRIES - math.min(job.tries_left or MANY_TRIES, MANY_TRIES)
  end
  parked.join(line, job, rank)
  if is_last_try and job.failed_call_at and string.find(job.lock or '', '^order:') then
    require('watching.holdups').set_blocking(job, true)
    jobs.save(job)
  end
end

-- Parks a job to wait for a process of its own. There it asks its guards as usual.
function parked.park_suspect(job)
  local reason = 'alone:' .. job.queue
  local line = lines.for_job('parked', job, reason)
  line.guards, line.reason, line.offered, line.alone = {}, reason, true, true
  parked.join(line, job, 0)
end

-- The breaker, as it is stored, that keeps this job's last try; and until when at the latest.
function parked.keeper_of_last_try(job)
  local line = job.gate and records.read(keys.lines, job.gate) or {}
  local is_at_breaker = line.is_last_try and string.find(line.guard or '', '^breaker:')
  local guard = is_at_breaker and records.read(keys.guards, line.guard)
  local until_time = guard and require('guards.kinds.breaker').last_try_at(guard, job)
  return until_time and guard, until_time
end

-- Behind a breaker, a job with fewer tries left may have waited longer than the first in line.
local function earliest_parking(line, rank, parked_at)
  if line.is_last_try or not string.find(line.name, '\tbreaker:') then return parked_at end
  local from, to = string.format('[%s\n%013d', line.name, rank + 1), '(' .. line.name .. '\n\255'
  local next_rank = redis.call('ZRANGEBYLEX', keys.waiting, from, to, 'LIMIT', 0, 1)[1]
  if not next_rank then return parked_at end
  return math.min(parked_at, earliest_parking(line, parked.read_rank(line, next_rank)))
end

-- Counts the line's jobs afresh, and lists it where it belongs. Only a group has a timer.
function parked.visit(name)
  local line = lines.get(name)
  if not line then return end
  local size, first = waits.length(name), waits.front(name, 1)[1]
  local guard = line.guard and waiting.guard_of(line)
  if guard then guard.parked = guard.parked + size - line.size end
  line.size = size
  local again
  if first then
    local rank, parked_at = parked.read_rank(line, first)
    line.first_rank = rank
    line.since = math.max(earliest_parking(line, rank, parked_at), line.created_at)
    if line.within then again = require('gathering.groups').offer(line, parked_at) end
  else
    line.created_at = nil
  end
  if guard then waiting.update(line, guard) end
  lines.touch(line)
  return again
end

return parked
