-- Each queue's counters. A call adds up its changes here and writes each counter once.

local call = require('base.call')
local keys = require('base.keys')

local counters = {}

function counters.add(queue, name, change)
  local changes, field = call.memory.counter_changes, queue .. ' ' .. name
  changes[field] = (changes[field] or 0) + change
end

-- `outcome` is 'succeeded', 'retried' or 'failed'. Unlike statistics, this count is exact, as it
-- is stored together with the outcome.
function counters.add_outcome(queue, outcome, jobs)
  counters.add(queue, 'total:' .. outcome, jobs)
end

function counters.save()
  for field, change in pairs(call.memory.counter_changes) do
    if change ~= 0 then redis.call('HINCRBY', keys.counts, field, call.digits(change)) end
  end
end

return counters
