-- Finds a job that has to run alone, because it keeps being present when a process dies.
-- include: lanes

local suspects = {}

-- Returns its member of the lane.
function suspects.first(served)
  if redis.call('ZLEXCOUNT', K.waiting, '[alone:', '(alone;') == 0 then return nil end
  for _, queue in ipairs(served or redis.call('SMEMBERS', K.queues)) do
    local member = lanes.front('alone:' .. queue, 1)[1]
    if member and redis.call('SISMEMBER', K.paused, queue) == 0 then return member end
  end
end
