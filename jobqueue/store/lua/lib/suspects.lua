-- Finds a job that has to run alone, because it keeps being present when a process dies.
-- include: lanes

local function first_suspect(served)
  if redis.call('ZLEXCOUNT', K.waiting, '[alone:', '(alone;') == 0 then return nil end
  for _, queue in ipairs(served or redis.call('SMEMBERS', K.queues)) do
    local id = lanes.ids(lanes.front('alone:' .. queue, 1))[1]
    if id and redis.call('SISMEMBER', K.paused, queue) == 0 then return id end
  end
end
