-- Ends a holder's lease for good, and takes back one page of the jobs it held.
--
-- request  holder      the dead one, whose receipt is the declared one
--          cursor      '0' at first, then as last returned
--          if_expired  do nothing if the lease has been renewed meanwhile
--          blame       id -> blame, and `blame_rest` for other jobs; see settle.interruption
--          cause       what happened, in words
--          remember    seconds for which a call from this holder is still refused
-- reply    {next cursor, jobs taken back, whether to call again}
-- include: transition settle

run_even_when_full()
return transition(function()
  local holder = request.holder
  if request.if_expired and redis.call('GET', K.receipt) ~= 'revoked' then
    local deadline = tonumber(redis.call('ZSCORE', K.leases, holder))
    if not deadline or deadline > now then return {'0', 0, 0} end
  end
  redis.call('SET', K.receipt, 'revoked', 'EX', request.remember)

  local cursor, page = unpack(redis.call('HSCAN', K.running, request.cursor, 'COUNT', 200))
  local taken = 0
  for i = 1, #page, 2 do
    local queue = holding.queue_of(page[i + 1])
    if queue then
      if not has_budget() then return {request.cursor, taken, 1} end
      local job = jobs.load(page[i], queue)
      settle.let_go(job)
      -- It may have started, so a later dispatch must not change its payload.
      if job.debounce_until then job.has_run = true end
      settle.interruption(job, request.blame[job.id] or request.blame_rest, request.cause)
      taken = taken + 1
    end
  end
  if cursor ~= '0' then return {cursor, taken, 1} end
  redis.call('ZREM', K.leases, holder)
  redis.call('HDEL', K.workers, holder)
  return {cursor, taken, 0}
end)
