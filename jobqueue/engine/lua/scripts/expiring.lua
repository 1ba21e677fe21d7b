-- Writes to keys that belong to no job, and has them expire after `request.keep` milliseconds.
-- `request.action` names one of the functions below. Each may be repeated.

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')

local request = call.request
local actions = {}

-- Sets `field` of the memo `name` to the second argument. Returns how many fields the memo has.
function actions.memo()
  local key = keys['memo:' .. request.name]
  redis.call('HSET', key, request.field, call.arguments[2])
  call.expire(key, request.keep)
  return redis.call('HLEN', key)
end

-- Keeps the `backlog` that a relay has just seen in a SQL outbox: {database, rows, oldest_at}.
function actions.backlog()
  local backlog = request.backlog
  -- Removing first lets this run on a full Redis, which is when a backlog grows.
  redis.call('HDEL', keys.backlogs, backlog.database)
  if backlog.rows == 0 then return end
  backlog.at = call.now
  require('base.records').write(keys.backlogs, backlog.database, backlog)
  call.expire(keys.backlogs, request.keep)
end

-- Keeps the `duplicates` that a relay has met: by the id of each, the job that stands for it.
function actions.duplicates()
  local expires_at = call.digits(call.now + request.keep)
  for id, earlier in pairs(request.duplicates) do
    redis.call('SET', keys['duplicate:' .. id], earlier, 'PXAT', expires_at)
  end
end

-- Shortens the life of the receipts that their `senders` are done with.
function actions.receipts()
  for _, sender in ipairs(request.senders) do require('base.once').expire(sender, request.keep) end
end

return frame.run(actions[request.action])
