-- The call in progress: its request, its clock, and how much work it may still do.
--
-- A module may outlive a call; see engine/scripts.py. So it keeps nothing that changes in its own
-- locals. What it has to remember until the call ends goes in `call.memory`, where each name
-- stands for a table that starts empty.

local keys = require('base.keys')

local call = {}

local MAKES_TABLES = {
  __index = function(memory, name)
    local made = {}
    memory[name] = made
    return made
  end,
}

-- Very many bodies come joined as one argument.
local function split_bodies(arguments, sizes)
  local split, start = {arguments[1]}, 1
  for i, size in ipairs(sizes) do
    split[i + 1], start = string.sub(arguments[2], start, start + size - 1), start + size
  end
  return split
end

-- The first argument is the request, as JSON. Any further ones are bodies. Times are milliseconds
-- on Redis's clock; tests pass their own `clock`, `skew` and `budget`.
function call.begin(prefix, arguments)
  keys(prefix)
  local request = cjson.decode(arguments[1])
  if request.body_sizes then arguments = split_bodies(arguments, request.body_sizes) end
  call.arguments, call.request = arguments, request
  call.is_exchange = request.want ~= nil

  local clock = request.clock or redis.call('TIME')
  call.exact_now = clock[1] * 1000 + clock[2] / 1000 + (request.skew or 0)
  call.now = call.exact_now - call.exact_now % 1
  call.stamp = string.format('%013d', call.now) -- As text that sorts by time.

  -- What a call may do beyond what it was asked for, so that it never blocks Redis for long.
  call.budget = {items = request.budget or 500, bytes = 4 * 1024 * 1024}
  call.memory = setmetatable({}, MAKES_TABLES)
  -- Whether it has set a timer, so that the next one due must be read again.
  call.timers_changed = false
  call.has_large_bodies = nil -- Not known yet; see core/bodies.lua.
  call.saved_slot = false -- See guards/saving.lua.
end

-- Lets go of the bodies, which may be large.
function call.finish()
  call.arguments, call.memory = false, false
end

-- A table of `call.memory`, or nil if the call has had no use for it.
function call.recall(name)
  return rawget(call.memory, name)
end

-- A whole number as a command's argument. Left to itself, Redis would write it as a fraction is
-- written, which costs as much as the command.
function call.digits(number)
  return string.format('%d', number)
end

-- An expiry is set as a time on the call's clock, so that a simulation can move that.
function call.expire(key, after)
  redis.call('PEXPIREAT', key, call.digits(call.now + after))
end

-- Whether the caller takes jobs from this queue. One that names no queues takes from all.
function call.serves(queue)
  if not call.request.served then return true end
  for _, served in ipairs(call.request.served) do
    if served == queue then return true end
  end
  return false
end

function call.has_budget()
  return call.budget.items > 0 and call.budget.bytes > 0
end

-- The time after a wait. The clock is rounded down, so a millisecond more keeps a job from
-- starting early.
function call.after(wait)
  if wait > 0 then return call.now + wait + 1 end
  return call.now
end

return call
