-- Concurrency: at most `limit` jobs run at a time. guards.lua explains the functions.

local call = require('base.call')
local guards = require('guards.guards')

local concurrency = {keeps_order = true}

function concurrency.room(guard)
  return guards.limit_of(guard).limit - (guard.running or 0)
end

function concurrency.take(guard)
  guard.running = (guard.running or 0) + 1
  return 0
end

function concurrency.release(guard)
  guard.running = math.max(0, (guard.running or 0) - 1)
end

function concurrency.idle_at(guard)
  if (guard.running or 0) > 0 then return nil end
  return call.now
end

return concurrency
