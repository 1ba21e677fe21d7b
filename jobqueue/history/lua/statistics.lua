-- Statistics: how the tries of each class have ended, and how long they waited and ran.
--
-- A record is counts by name, which history/statistics.py explains. Workers add theirs up for a
-- second, and each report is then added to one record in each of three hashes:
--
--   stats:total   `QUEUE CLASS`, never reset, for the metrics and `status`
--   stats:hour:N  `CLASS`, for the Nth hour since 1970
--   stats:step:N  `all`, the outcomes alone, for the Nth ten seconds

local call = require('base.call')
local keys = require('base.keys')
local records = require('base.records')

-- In one hash, classes past the `most` share a record.
local TOTAL = {name = 'stats:total', most = 200}
local HOUR = {name = 'stats:hour:', most = 1000, length = 3600000, kept = 25}
local STEP = {name = 'stats:step:', most = 1, length = 10000, kept = 361}
local OTHERS = '(others)'

local statistics = {}

local function add_to(period, prefix, class, counts)
  local number = period.length and call.digits(math.floor(call.now / period.length))
  local key = keys[period.name .. (number or '')]
  local record = records.read(key, prefix .. class)
  if not record and redis.call('HLEN', key) >= period.most then
    class, record = OTHERS, records.read(key, prefix .. OTHERS)
  end
  local is_new = not record
  record = record or {}
  for name, count in pairs(counts) do record[name] = (record[name] or 0) + count end
  records.write(key, prefix .. class, record)
  if is_new and number then call.expire(key, period.kept * period.length) end
end

function statistics.add(queue, class, counts)
  add_to(TOTAL, queue .. ' ', class, counts)
  add_to(HOUR, '', class, counts)
  local outcomes = {succeeded = counts.succeeded, retried = counts.retried, failed = counts.failed}
  if next(outcomes) then add_to(STEP, '', 'all', outcomes) end
end

function statistics.remove_queue(queue)
  local key = keys[TOTAL.name]
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if string.match(field, '^[^ ]+') == queue then redis.call('HDEL', key, field) end
  end
end

return statistics
