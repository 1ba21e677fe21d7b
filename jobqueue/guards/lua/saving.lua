-- Saving a slot, so that a queue whose workers are busy still gets its turns at a shared guard.
--
-- Such a worker has a free slot only now and then, and by that time the idle workers of another
-- queue have taken the guard's room. So when more room is about to come, the worker keeps one slot
-- free for it, and its queue is next in turn. `call.saved_slot` goes out with the reply, and the
-- worker sends it back as `request.saved_slot` with its next exchange.

local call = require('base.call')
local keys = require('base.keys')
local lines = require('ready.lines')

local saving = {}

-- The guard has just refused the line. Returns how many slots are saved for it: 1 or 0.
function saving.begin(line, guard, until_time)
  if call.saved_slot or call.request.saved_slot then return 0 end
  local is_rival_elsewhere = guard.started_in and not call.serves(guard.started_in)
  if not is_rival_elsewhere then return 0 end
  guard.next_queue = line.queue
  call.saved_slot = {line = line.name, until_time = math.ceil(until_time)}
  return 1
end

-- Uses the saved slot if its line is offered by now, or goes on saving it until its time is up.
-- Returns how many slots that takes: 1 or 0.
function saving.renew()
  local saved = call.saved_slot or call.request.saved_slot
  local line = lines.get(saved.line)
  call.saved_slot = false
  if not line or line.size == 0 then return 0 end
  if redis.call('SISMEMBER', keys.paused, line.queue) == 1 then return 0 end
  if line.offered then
    local ids, slots = require('guards.claiming').take(line, 1)
    require('holders.holding').give(line.queue, ids)
    require('base.visits').run()
    return slots
  end
  if call.now > saved.until_time then return 0 end
  call.saved_slot = saved
  return 1
end

return saving
