-- Reads every queue's counts at one instant.
--
-- reply  {now, counters, each {queue, entries in its plain list, paused, since when its
--        longest-waiting job has waited, when its next alarm is due}}, with 0 for no time

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local upkeep = require('ready.upkeep')

return frame.run(function()
  local rows = {}
  for i, queue in ipairs(redis.call('SMEMBERS', keys.queues)) do
    local since = upkeep.waiting_since(queue)
    rows[i] = {
      queue,
      upkeep.length(queue),
      redis.call('SISMEMBER', keys.paused, queue),
      since < math.huge and since or 0,
      tonumber(redis.call('ZRANGE', keys['delayed:' .. queue], 0, 0, 'WITHSCORES')[2]) or 0,
    }
  end
  return {call.now, redis.call('HGETALL', keys.counts), rows}
end)
