-- Reads every queue's counts at one instant.
--
-- reply  {now, counters, each {queue, its plain ready jobs, paused, since when its
--        longest-waiting job has waited, when its next timer is due}}, with 0 for no time

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local measuring = require('ready.measuring')

return frame.run(function()
  local rows = {}
  for i, queue in ipairs(redis.call('SMEMBERS', keys.queue_names)) do
    local since = measuring.waiting_since(queue)
    rows[i] = {
      queue,
      measuring.count_plain(queue),
      redis.call('SISMEMBER', keys.paused, queue),
      since < math.huge and since or 0,
      tonumber(redis.call('ZRANGE', keys['delayed:' .. queue], 0, 0, 'WITHSCORES')[2]) or 0,
    }
  end
  return {call.now, redis.call('HGETALL', keys.counts), rows}
end)
