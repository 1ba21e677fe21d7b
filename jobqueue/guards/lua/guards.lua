-- Guards' records, in the hash `guards`. A guard is named `kind:name`, and its `spec` has the
-- settings from the app's code. Every record also has
--   id           `kind:name`
--   override     the limit that an operator has set for it or its template, from the hash `limits`
--   parked       how many jobs wait at it
--   reservation  room that is kept for one line: {line, room, lapses_at}; see offers.lua
--   used_at      when a job last asked it
--   started_at   when a job last passed it, and `started_in` that job's queue
--
-- Each kind is a module in kinds/, with these functions:
--   room(guard, job)    how many such jobs may start now, and when that number next grows
--   take(guard, job)    a job starts; returns a number that `release` gets back
--   release(guard, job, verdict, taken)   its run is over; see admission.free for the verdicts
--   idle_at(guard)      when the record may be forgotten, or nil while it is in use
-- A breaker also has `tend` and `last_tries`.

local call = require('base.call')
local keys = require('base.keys')
local records = require('base.records')
local visits = require('base.visits')

-- A guard's score in `troubled_guards` is this for its state, plus its parked jobs.
local TROUBLE = {recovering = 1e12, open = 2e12}
-- Stands for a cost of zero in a division.
local LEAST_UNITS = 1e-9

local guards = {}

local function module_of(kind)
  if kind == 'breaker' then return require('guards.kinds.breaker') end
  if kind == 'budget' then return require('guards.kinds.budget') end
  if kind == 'concurrency' then return require('guards.kinds.concurrency') end
  if kind == 'rate' then return require('guards.kinds.rate') end
  return nil
end

function guards.kind_of(name)
  local kinds = call.memory.guard_kinds
  if not kinds[name] then kinds[name] = module_of(string.match(name, '^%a+')) end
  return kinds[name]
end

-- What workers last published for the declaration that a spec comes from: its `settings`, or the
-- time at which it was `retired` from the code.
function guards.published_for(spec)
  local template, published = spec.template or spec.id, call.memory.published_guards
  published[template] = published[template] or records.read(keys.guard_settings, template) or {}
  return published[template]
end

-- When the spec's declaration left the code, or nil if it has not.
function guards.retired_at(spec)
  return guards.published_for(spec).retired
end

local function create(spec)
  if not spec.keyed then redis.call('SADD', keys.fixed_guards, spec.id) end
  -- If Redis has evicted an earlier record, the jobs that wait at the guard must still be counted.
  local trouble = tonumber(redis.call('ZSCORE', keys.troubled_guards, spec.id)) or 0
  local parked = trouble % TROUBLE.recovering
  return {id = spec.id, spec = spec, used_at = call.now, parked = parked, trouble = trouble}
end

-- What an operator has set for its name, or else for its template. See also periods.lua.
local function override_of(guard)
  local ids = {}
  for _, id in ipairs({guard.id, guard.spec.template or guard.id}) do
    ids[#ids + 1] = id
    for _, ending in ipairs(guards.published_for(guard.spec).formerly or {}) do
      ids[#ids + 1] = string.gsub(id, ' per %S+$', ending)
    end
  end
  for _, limit in ipairs(redis.call('HMGET', keys.limits, unpack(ids))) do
    if limit then return cjson.decode(limit) end
  end
  return nil
end

-- Loads a guard, or creates it if there is a `spec`. It is visited and saved before the call ends.
function guards.get(name, spec)
  local loaded = call.memory.guards
  if not loaded[name] then
    local guard = records.read(keys.guards, name)
    if not (guard or spec) then return nil end
    guard = guard or create(spec)
    guards.set_spec(guard, guard.spec)
    guard.override = override_of(guard)
    loaded[name] = guard
  end
  visits.touch(name)
  return loaded[name]
end

-- Published settings win over those that came with a job, which may be from older code.
function guards.set_spec(guard, spec)
  guard.spec = spec
  for setting, value in pairs(guards.published_for(spec).settings or {}) do
    spec[setting] = value
  end
end

-- A rate's `count` and `period`, or a concurrency's `limit`, as they apply now.
function guards.limit_of(guard)
  return guard.override or guard.spec
end

-- What a job's start takes of a rate limit.
function guards.units(guard, job)
  return job.costs and job.costs[guard.id] or 1
end

-- Whether the job costs more than the guard gives in a whole period.
function guards.is_too_small(guard, job)
  local cost = job.costs and job.costs[guard.id]
  return cost and cost > math.ceil(guards.limit_of(guard).count)
end

-- How many jobs like this one would take the room that is reserved.
function guards.reserved_room(guard, job)
  local reservation = guard.reservation
  if not (reservation and reservation.units) then return reservation and reservation.room or 0 end
  return math.ceil(reservation.units / math.max(guards.units(guard, job), LEAST_UNITS))
end

-- The guard that is being visited. Unlike `get`, this asks for no further visit.
function guards.visited(name)
  return call.memory.guards[name]
end

-- `troubled_guards` ranks the guards that are open, recovering or have jobs waiting, so that
-- `status` finds them among any number of healthy ones.
function guards.list_trouble(guard)
  local trouble = (TROUBLE[guard.state] or 0) + guard.parked
  if trouble == (guard.trouble or 0) then return end
  if trouble > 0 then
    redis.call('ZADD', keys.troubled_guards, trouble, guard.id)
  else
    redis.call('ZREM', keys.troubled_guards, guard.id)
  end
  guard.trouble = trouble
end

function guards.forget(guard)
  call.memory.guards[guard.id] = nil
  redis.call('HDEL', keys.guards, guard.id)
  redis.call('SREM', keys.fixed_guards, guard.id)
end

return guards
