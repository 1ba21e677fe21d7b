-- What operators watch: the live log and the throughput history. Both are bounded.
-- include: base

local LOG_LENGTH = 1000
local HISTORY_STEP, HISTORY_SPAN = 10000, 3600000

-- `events` are for the calling worker's listeners, each {event, name}.
local activity = {events = {}}
local outcomes = {}

function activity.log(event, entry)
  entry.event = event
  redis.call('XADD', K.log, 'MAXLEN', '~', LOG_LENGTH, '*', 'entry', cjson.encode(entry))
end

function activity.count(queue, outcome, jobs)
  count(queue, 'total:' .. outcome, jobs)
  outcomes[outcome] = (outcomes[outcome] or 0) + jobs
end

local function forget_old_history()
  for _, field in ipairs(redis.call('HKEYS', K.history)) do
    if tonumber(string.match(field, '^%d+')) < now - HISTORY_SPAN then
      redis.call('HDEL', K.history, field)
    end
  end
end

function activity.save()
  for outcome, jobs in pairs(outcomes) do
    local field = string.format('%.0f %s', now - now % HISTORY_STEP, outcome)
    if redis.call('HINCRBY', K.history, field, jobs) == jobs then forget_old_history() end
  end
end
