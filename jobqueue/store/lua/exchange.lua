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
-- include: settle claim suspects

local function record_outcomes(holder)
  if request.succeeded then settle.successes(request.succeeded, holder) end
  for _, ended in ipairs(request.ended or {}) do
    local job = settle.held(ended.id, holder)
    if job then
      settle.let_go(job)
      if ended.action == 'back' then
        settle.interruption(job, nil, 'its worker lost track of it')
      elseif ended.action == 'release' then
        settle.release(job, ended)
      else
        -- The holder runs the hooks itself, as only it has the exception.
        local notice = settle.failure(job, ended)
        if notice then
          jobs.save(notice)
          claim.hold(notice.queue, {notice.id})
        end
      end
    end
  end
  for queue, increases in pairs(request.timings or {}) do
    for counter, increase in pairs(increases) do count(queue, counter, increase) end
  end
end

local function answer_asks(holder)
  local admitted = {}
  for _, ask in ipairs(request.asking or {}) do
    local job = settle.held(ask.id, holder)
    if job then
      job.last_try, job.next_redrive = ask.last_try, ask.redrive
      if guards.admit(job, ask.guards) then admitted[#admitted + 1] = job.id else settle.let_go(job) end
    end
  end
  return admitted
end

local function claim_suspect()
  local id = first_suspect(request.served)
  if not id or request.want == 0 then return id ~= nil end
  local job = jobs.load(id)
  jobs.unpark(job)
  jobs.save(job)
  claim.hold(job.queue, {id})
  return true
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
    record_outcomes(request.holder)
    admitted = answer_asks(request.holder)
  end
  if request.call ~= last_call + 1 then return {0, now, 0, 1, {}, {}, {}, {}} end

  local next_due = claim.next_due()
  if next_due <= now then claim.promote_due() end
  lanes.visit_touched()
  local left
  if request.alone then left = claim_suspect() else left = claim.ready(request.served, request.want) end
  lanes.visit_touched()
  if next_due <= now or lanes.timers_changed then next_due = claim.next_due() end
  return {1, now, next_due < math.huge and next_due or 0, left and 1 or 0,
    claim.groups, admitted, guards.events, claim.bodiless}
end)
