-- Keeps what a relay has just seen in a SQL outbox.
--
-- request  backlog  {database, rows, oldest_at}
--          keep     for how many milliseconds

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local records = require('base.records')

local backlog = call.request.backlog

return frame.run(function()
  -- Removing first lets this run on a full Redis, which is when a backlog grows.
  redis.call('HDEL', keys.backlogs, backlog.database)
  if backlog.rows > 0 then
    backlog.at = call.now
    records.write(keys.backlogs, backlog.database, backlog)
    call.expire(keys.backlogs, call.request.keep)
  end
  return 1
end)
