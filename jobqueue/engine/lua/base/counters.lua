-- Each queue's counters, and the chart of the last hour's outcomes. A call adds up its changes
-- here and writes each counter once.

local call = require('base.call')
local keys = require('base.keys')

local CHART_STEP, CHART_SPAN = 10000, 3600000

local counters = {}

function counters.add(queue, name, change)
  local changes, field = call.memory.counter_changes, queue .. ' ' .. name
  changes[field] = (changes[field] or 0) + change
end

function counters.add_to_chart(outcome, jobs)
  local outcomes = call.memory.chart_outcomes
  outcomes[outcome] = (outcomes[outcome] or 0) + jobs
end

-- `outcome` is 'succeeded', 'retried' or 'failed'.
function counters.add_outcome(queue, outcome, jobs)
  counters.add(queue, 'total:' .. outcome, jobs)
  -- A worker's successes reach the chart with its statistics, which saves a command a call.
  local comes_later = outcome == 'succeeded' and call.request.history
  if not comes_later then counters.add_to_chart(outcome, jobs) end
end

local function trim_chart()
  for _, field in ipairs(redis.call('HKEYS', keys.history)) do
    local began = tonumber(string.match(field, '^%d+'))
    if began < call.now - CHART_SPAN then redis.call('HDEL', keys.history, field) end
  end
end

function counters.save()
  for field, change in pairs(call.memory.counter_changes) do
    if change ~= 0 then redis.call('HINCRBY', keys.counts, field, call.digits(change)) end
  end
  if not call.recall('chart_outcomes') then return end
  for outcome, jobs in pairs(call.memory.chart_outcomes) do
    local step = string.format('%d %s', call.now - call.now % CHART_STEP, outcome)
    local is_new_step = redis.call('HINCRBY', keys.history, step, jobs) == jobs
    if is_new_step then trim_chart() end
  end
end

return counters
