-- The frame of every script that may move jobs to any queue.
-- include: lanes activity

-- Runs `action`, visits the lanes that it has touched, and saves the counters.
local function transition(action)
  if not queues.all_declared() then return reject('CATALOG', 'the set of queues has changed') end
  local reply = action()
  lanes.visit_touched()
  activity.save()
  save_counts()
  return reply
end
