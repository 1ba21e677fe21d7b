-- The answer to held jobs that ask their guards: each starts, is parked, or can never fit.

local admission = require('guards.admission')
local call = require('base.call')
local guards = require('guards.guards')
local holding = require('holders.holding')
local jobs = require('core.jobs')

local asking = {}

-- How many jobs like this one may start, beyond what the waiting jobs need. If none may, also
-- returns the first guard that refuses. One that keeps order lets no job pass those that wait.
local function spare_room(job, asked)
  local least = math.huge
  for _, guard in ipairs(asked) do
    local spare = admission.room(guard, job) - guard.parked
    local keeps_order = guard.spec.weighted or guards.kind_of(guard.id).keeps_order
    if spare < 1 or (keeps_order and guard.parked > 0) then return 0, guard end
    least = math.min(least, spare)
  end
  return least, nil
end

local function load_guards(specs)
  local asked = {}
  for i, spec in ipairs(specs) do
    asked[i] = guards.get(spec.id, spec)
    asked[i].used_at = call.now
    guards.set_spec(asked[i], spec)
  end
  return asked
end

local function fail_as_too_costly(job, guard)
  local limit = guards.limit_of(guard)
  holding.take_back({job})
  require('core.failures').declare(job, 'error', 'CostTooHigh', string.format(
    'It costs %.14g, and the limit %s gives only %.14g in %.14g s, so it could never start. '
      .. 'Raise the limit and retry the job, or split it.',
    guards.units(guard, job), guard.spec.name, limit.count, limit.period / 1000))
end

local function park(refused, ask, refusing)
  holding.take_back(refused)
  for _, job in ipairs(refused) do require('guards.parked').park(job, ask.guards, refusing) end
end

-- A job that costs at each guard as much as the dearest of these.
local function dearest_of(held)
  local costs = {}
  for _, job in ipairs(held) do
    for id, units in pairs(job.costs) do costs[id] = math.max(units, costs[id] or 0) end
  end
  return {costs = costs}
end

-- This and the next return the jobs that may start. Jobs with no record differ only in their costs,
-- so one look at the guards tells how many of them are `spare`.
local function admit_each(held, ask, asked)
  local starting, dearest = {}, ask.costs and dearest_of(held)
  local spare = dearest and spare_room(dearest, asked) or 0
  for _, job in ipairs(held) do
    local refusing
    if spare < 1 or not job.is_bare then
      spare, refusing = spare_room(job, asked)
      if dearest or not job.is_bare then spare = 0 end
    end
    spare = spare - 1
    if refusing then
      park({job}, ask, refusing)
    else
      admission.take(job, asked)
      starting[#starting + 1] = job
    end
  end
  return starting
end

local function admit_together(group, ask, asked)
  local start = group[1]
  for i = 2, #group do start = admission.combine(start, group[i]) end
  local refusing = admission.too_small(asked, start) or select(2, spare_room(start, asked))
  if refusing then
    park(group, ask, refusing)
    return {}
  end
  admission.take_together(group, asked)
  return group
end

-- Answers held jobs that ask alike, and adds the ids of those that may start to `admitted`.
-- `ask` has their `guards`, their `tries_left`, and the wait before the `redrive` that would follow
-- a failure. It may have their `costs` by id, and a `lead` if they share a call.
function asking.answer(held, ask, admitted)
  local asked, fitting = load_guards(ask.guards), {}
  for _, job in ipairs(held) do
    -- It was admitted from a line, and its class has other guards by now.
    if job.guards then admission.free(job, 'unstarted') end
    job.tries_left, job.next_redrive, job.unreadable = ask.tries_left, ask.redrive, nil
    if ask.costs or job.costs then job.costs = ask.costs and ask.costs[job.id] end
    local too_small = job.costs and admission.too_small(asked, job)
    if too_small then fail_as_too_costly(job, too_small) else fitting[#fitting + 1] = job end
  end
  if not fitting[1] then return end
  local starting = (ask.lead and admit_together or admit_each)(fitting, ask, asked)
  for _, job in ipairs(starting) do admitted[#admitted + 1] = job.id end
  jobs.save_all(starting)
end

return asking
