-- Reads every queue's counts at one instant.
--
-- reply  {now, counters, each {queue, entries, oldest ready since or 0, paused}}
-- include: queues

if not queues.all_declared() then return reject('CATALOG', 'the set of queues has changed') end
local rows = {}
for i, queue in ipairs(redis.call('SMEMBERS', K.queues)) do
  local first = redis.call('LINDEX', queues.key(queue), 0)
  rows[i] = {queue, redis.call('LLEN', queues.key(queue)), first and queues.since(first) or 0,
    redis.call('SISMEMBER', K.paused, queue)}
end
return {now, redis.call('HGETALL', K.counts), rows}
