-- A worker's one call: settles the jobs it has finished, and claims the next.
--
-- request  holder, call  who asks, and the number of this call; a repeat settles nothing
--          succeeded     ids
--          ended         each {id, action, ...}, with action 'failure', 'release' or 'back'
--          asking        each {id, guards, last_try, redrive}: claimed jobs that ask to start
--          timings       queue -> counter -> increase
--          want, served  how many to claim, and from which queues (absent: all, fairly)
--          alone         claim only a job that must run alone
--          lease         milliseconds, for a holder that Redis does not know yet
-- reply    {in_step, now, next due or 0, work left, claims, admitted ids, events, bodiless ids}
--
-- Out of step means that a reply was lost or Redis was rolled back. Nothing is claimed then, and
-- the holder compares what it has with what Redis thinks it has.
-- include: transition claim
-- on demand: settle alarms suspects

local function record_ending(ended)
  local settle = on_demand().settle
  local job = settle.held(ended.id)
  if not job then return end
  settle.let_go(job)
  if ended.action == 'back' then
    return settle.interruption(job, nil, 'its worker lost track of it')
  end
  if ended.action == 'release' then return settle.release(job, ended) end
  local notice = settle.failure(job, ended)
  if notice then
    -- The holder runs the hooks itself, as only it has the exception.
    on_demand().jobs.save(notice)
    holding.take(notice.queue, {notice.id})
  end
end

local function record_outcomes()
  if request.succeeded then holding.succeed(request.succeeded) end
  for _, ended in ipairs(request.ended or {}) do record_ending(ended) end
  for queue, increases in pairs(request.timings or {}) do
    for counter, increase in pairs(increases) do count(queue, counter, increase) end
  end
end

local function admit(ask)
  local lib = on_demand()
  local job = lib.settle.held(ask.id)
  return job and (lib.guards.admit(job, ask) or lib.settle.let_go(job))
end

local function claim_suspect()
  local lib = on_demand()
  local member = lib.suspects.first(request.served)
  local job = member and request.want > 0 and lib.jobs.let_out(member)
  if job then
    lib.jobs.save(job)
    holding.take(job.queue, {job.id})
  end
  return member ~= nil
end

run_even_when_full()
return transition(function()
  local receipt = redis.call('GET', K.receipt)
  if receipt == 'revoked' then return reject('REVOKED', 'the lease has been taken away') end
  local last_call = tonumber(receipt) or 0
  local admitted = {}
  if request.call > last_call then
    if not receipt then redis.call('ZADD', K.leases, now + request.lease, request.holder) end
    redis.call('SET', K.receipt, request.call)
    record_outcomes()
    for _, ask in ipairs(request.asking or {}) do
      if admit(ask) then admitted[#admitted + 1] = ask.id end
    end
  end
  if request.call ~= last_call + 1 then return {0, now, 0, 1, {}, {}, {}, {}} end

  local next_due = queues.next_due()
  if next_due <= now then on_demand().alarms.sound() end
  lanes.visit_touched()
  local left
  if request.alone then left = claim_suspect() else left = claim.ready(request.served, request.want) end
  lanes.visit_touched()
  if next_due <= now or lanes.timers_changed then next_due = queues.next_due() end
  return {1, now, next_due < math.huge and next_due or 0, left and 1 or 0,
    holding.groups, admitted, activity.events, holding.bodiless}
end)
