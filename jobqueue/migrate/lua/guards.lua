-- Guards' records, and the jobs that 0.1.0 has parked at them.

local call = require('base.call')
local guards = require('guards.guards')
local keys = require('base.keys')
local moves = require('core.moves')
local parked = require('guards.parked')
local records = require('base.records')
local waits = require('core.waits')

-- A score in `troubled_guards` is the number of parked jobs, plus multiples of this for the state.
local TROUBLE_OF_A_STATE = 1e12

local convert = {}

-- Format 1 called the `id` of a guard, and of its spec, `lane`.
function convert.rename_id(record)
  if record and record.lane then record.id, record.lane = record.lane, nil end
end

function convert.settings(template, stored)
  local published = cjson.decode(stored)
  convert.rename_id(published.spec)
  records.write(keys.guard_settings, template, published)
end

function convert.record(name, stored)
  local guard = cjson.decode(stored)
  convert.rename_id(guard)
  convert.rename_id(guard.spec)
  for _, slice in ipairs(guard.starts or {}) do guard.used = (guard.used or 0) + slice.count end
  guard.reservation, guard.promise, guard.woken = guard.promise, nil, nil
  if not guard.parked then -- 0.1.0 has saved it last.
    guard.trouble = tonumber(redis.call('ZSCORE', keys.troubled_guards, name)) or 0
    guard.parked = guard.trouble % TROUBLE_OF_A_STATE
    redis.call('ZADD', keys.timers, 'LT', call.now, name)
  end
  records.write(keys.guards, name, guard)
end

-- A gate of 0.1.0 was named after a guard and a queue, or `alone:QUEUE`. Its jobs now wait in a
-- line that knows only that guard. The worker that claims one asks the others, as after a deploy.
function convert.empty_gate(gate)
  local job = waits.wake(gate)
  if not job then return false end
  local name = string.match(gate, '^(.*)\n')
  local guard = name and guards.get(name)
  if guard then parked.park(job, {guard.spec}, guard) else moves.make_ready(job) end
  return true
end

return convert
