-- Replaces a stored schedule's envelopes with the same under a newer encryption key, unless it has
-- been set or deleted since they were read.
--
-- request  name
--          as_read, resealed  its envelopes

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')

return frame.run(function()
  local key, request = keys['timetable_jobs:stored'], call.request
  frame.even_when_full()
  if redis.call('HGET', key, request.name) == request.as_read then
    redis.call('HSET', key, request.name, request.resealed)
  end
  return 1
end)
