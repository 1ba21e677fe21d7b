-- Ends a holder's lease for good, and takes back one page of the jobs that it held.
--
-- request  holder      the dead one
--          cursor      '0' at first, then as last returned
--          if_expired  do nothing if the lease has been renewed meanwhile
--          succeeded   the ids of jobs whose success it had no time to report
--          blame       id -> blame, and `blame_rest` for other jobs; see settle.interruption
--          cause       what happened, in words
--          remember    seconds for which a call from this holder is still refused
-- reply    {next cursor, jobs taken back, whether to call again}

local call = require('base.call')
local frame = require('base.frame')
local holding = require('holders.holding')
local keys = require('base.keys')
local overruns = require('holders.overruns')
local reports = require('holders.reports')
local settle = require('holders.settle')
local timers = require('holders.timers')
local wakeups = require('base.wakeups')

local PAGE = 200

local request = call.request
local holder = request.holder

local function has_renewed()
  local deadline = tonumber(redis.call('ZSCORE', keys.leases, holder))
  return not deadline or deadline > call.now
end

local function forget_holder()
  redis.call('ZREM', keys.leases, holder)
  redis.call('HDEL', keys.workers, holder)
  overruns.end_orphans()
  timers.forget_timekeeper(holder)
  -- It may have taken a wake-up with it, or have been the one to call for the next timer.
  wakeups.set_for_every_queue()
end

return frame.run(function()
  frame.even_when_full()
  local receipt_key = keys['receipt:' .. holder]
  local is_revoked = redis.call('GET', receipt_key) == 'revoked'
  if request.if_expired and not is_revoked and has_renewed() then return {'0', 0, 0} end
  redis.call('SET', receipt_key, 'revoked', 'PXAT', call.now + request.remember * 1000)

  reports.succeed(request.succeeded or {})

  local cursor, page = unpack(redis.call('HSCAN', keys.running, request.cursor, 'COUNT', PAGE))
  local ids, taken = {}, 0
  for i = 1, #page / 2 do ids[i] = page[2 * i - 1] end
  for _, job in ipairs(holding.held(ids)) do
    if not call.has_budget() then return {request.cursor, taken, 1} end
    holding.take_back({job})
    -- A gathered group runs, and so is blamed, under the id of its first job.
    local running_as = job.gather and job.gather.lead or job.id
    settle.interruption(job, request.blame[running_as] or request.blame_rest, request.cause)
    taken = taken + 1
  end
  if cursor ~= '0' then return {cursor, taken, 1} end
  forget_holder()
  return {cursor, taken, 0}
end)
