-- What a gathered call shows a breaker of its service. It counts as one call, which has failed if
-- more of its jobs have failed than succeeded.
--
-- One of the jobs has taken the breakers' room for all. They are settled one by one, so the
-- breakers hear of them at a visit to `call:LEAD`, once the last has been. A group that was too
-- much for one exchange has asked in parts, and then one job of each part has taken room.

local call = require('base.call')
local guards = require('guards.guards')
local visits = require('base.visits')

local verdicts = {}

-- Counts the job's verdict, and takes its breakers out of its `guards`.
function verdicts.add(job, verdict)
  local name, calls = 'call:' .. job.gather.lead, call.memory.shared_calls
  local shared = calls[name] or {success = 0, failure = 0, takings = {}}
  calls[name] = shared
  visits.touch(name)
  if verdict ~= 'unstarted' then shared.has_started = true end
  if shared[verdict] then shared[verdict] = shared[verdict] + 1 end
  if verdict == 'failure' then job.failed_call_at = job.since end
  for id, began in pairs(job.guards) do
    if string.find(id, '^breaker:') then
      local taker = {id = job.id, tries_left = job.tries_left}
      table.insert(shared.takings, {breaker = id, job = taker, began = began})
      job.guards[id] = nil
    end
  end
end

local function verdict_of(shared)
  if shared.failure > shared.success then return 'failure' end
  if shared.success > 0 then return 'success' end
  return not shared.has_started and 'unstarted' or nil
end

function verdicts.visit(name)
  local shared = call.memory.shared_calls[name]
  call.memory.shared_calls[name] = nil
  for _, taking in ipairs(shared.takings) do
    local guard = guards.get(taking.breaker)
    if guard then
      guards.kind_of(guard.id).release(guard, taking.job, verdict_of(shared), taking.began)
    end
  end
end

return verdicts
