-- Where in its queue a job goes when a guard wakes it.
-- include: jobs

local MOST_WOKEN_IN_FRONT = 50

-- Takes off a queue's front the jobs woken earlier and one other, and returns them last first.
local function take_front(queue)
  local front = {}
  repeat
    local entry = redis.call('LPOP', queues.key(queue))
    if entry then table.insert(front, 1, entry) end
    budget.items = budget.items - 1
  until not entry or #front == MOST_WOKEN_IN_FRONT
    or not jobs.load(string.sub(entry, 1, ID_LENGTH)).tickets
  return front
end

-- Woken jobs take turns with the queue's other jobs. At the very front a long lane would starve
-- those, and at the back a long queue would starve the lane.
local function join_queue(queue, woken)
  local front = take_front(queue)
  if #front == MOST_WOKEN_IN_FRONT then
    for _, job in ipairs(woken) do jobs.make_ready(job, 'RPUSH') end
  else
    for i = #woken, 1, -1 do jobs.make_ready(woken[i], 'LPUSH') end
  end
  if front[1] then queues.add(queue, 'LPUSH', front) end
end
