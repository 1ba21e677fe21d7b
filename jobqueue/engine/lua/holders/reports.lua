-- Recording what a holder reports in an exchange. scripts/exchange.lua lists the request's fields.

local call = require('base.call')
local ending = require('core.ending')
local holding = require('holders.holding')

local reports = {}

-- The records are read before any job is settled, so settling one must not change that of another
-- held job.
local function settle_all(outcomes)
  local settle = require('holders.settle')
  local ids, outcome_of = {}, {}
  for _, outcome in ipairs(outcomes) do
    if not outcome_of[outcome.id] then
      ids[#ids + 1], outcome_of[outcome.id] = outcome.id, outcome
    end
  end
  local held = holding.held(ids, call.memory.ready_at)
  holding.take_back(held)
  for _, job in ipairs(held) do
    local outcome = outcome_of[job.id]
    if outcome.alone and job.gather then job.gather.alone = true end
    local hook_job = settle[outcome.action](job, outcome)
    if hook_job then
      -- The holder runs the hooks itself, as only it has the exception.
      call.memory.unsaved[hook_job.id] = hook_job
      holding.give(hook_job.queue, {hook_job.id})
    end
  end
end

function reports.succeed(ids)
  local succeeded = holding.held(ids)
  holding.take_back(succeeded)
  ending.finish(succeeded, 'succeeded')
end

local function answer_probes(probed)
  for name, is_up in pairs(probed) do require('guards.kinds.probes').answer(name, is_up) end
end

local function ask_guards(asking)
  local cancelling = require('core.cancelling')
  for _, ask in ipairs(asking) do
    local wanted = {}
    for _, job in ipairs(holding.held(ask.ids)) do
      if job.cancelling or cancelling.is_called_off(job) then
        -- Its guards might keep it waiting for long.
        holding.take_back({job})
        require('holders.settle').hand_back(job)
      else
        wanted[#wanted + 1] = job
      end
    end
    require('guards.asking').answer(wanted, ask, call.memory.admitted)
  end
end

local function add_statistics(statistics)
  for _, entry in ipairs(statistics) do require('history.statistics').add(unpack(entry)) end
end

function reports.record(request)
  if request.outcomes then settle_all(request.outcomes) end
  if request.succeeded then reports.succeed(request.succeeded) end
  if request.stopped then require('holders.overruns').stopped(request.stopped) end
  if request.probed then answer_probes(request.probed) end
  if request.asking then ask_guards(request.asking) end
  if request.statistics then add_statistics(request.statistics) end
end

return reports
