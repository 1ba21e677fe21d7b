-- Statistics by job class. A record is counts by name, which model/findings.py explains.
--
-- The hash `stats:HOUR` has each class's record for one hour. `class_totals` has one for each queue
-- and class that is never reset, for the metrics.

local call = require('base.call')
local keys = require('base.keys')
local records = require('base.records')

local HOUR, HOURS_KEPT = 3600000, 25
-- In each hash, further classes share a record.
local MOST_IN_AN_HOUR, MOST_TOTALS, OTHERS = 1000, 200, '(others)'

local statistics = {}

local function add_to(key, most, prefix, class, counts)
  local record = records.read(key, prefix .. class)
  if not record and redis.call('HLEN', key) >= most then
    class, record = OTHERS, records.read(key, prefix .. OTHERS)
  end
  local is_new = not record
  record = record or {}
  for name, count in pairs(counts) do record[name] = (record[name] or 0) + count end
  records.write(key, prefix .. class, record)
  return is_new
end

function statistics.add(queue, class, counts)
  add_to(keys.class_totals, MOST_TOTALS, queue .. ' ', class, counts)
  local key = keys['stats:' .. math.floor(call.now / HOUR)]
  if add_to(key, MOST_IN_AN_HOUR, '', class, counts) then
    redis.call('PEXPIRE', key, HOURS_KEPT * HOUR)
  end
end

return statistics
