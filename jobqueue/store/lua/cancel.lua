-- Deletes jobs that are ready, delayed or waiting, and stops workflows. Leaves notices alone.
--
-- request  targets  each {id, queue}; a workflow has no queue
-- reply    JSON {cancelled}
-- include: once transition endings

local function cancel_job(job)
  if job.failed or job.notice or redis.call('HEXISTS', K.running, job.id) == 1
    or redis.call('HEXISTS', K.jobs, job.id) == 0 then return false end
  local was_ready = false
  if job.parked then
    jobs.unpark(job)
  elseif redis.call('ZREM', K.delayed, job.id) == 1 then
    count(job.queue, 'delayed', -1)
  else
    was_ready = true
  end
  jobs.finish(job, 'cancelled')
  if was_ready then
    jobs.save({id = job.id, queue = job.queue, cancelled = true})
    count(job.queue, 'cancelled', 1)
  end
  return true
end

local function cancel_flow(flow)
  if not flow or flow.forget_at then return false end
  local was_stopped = flow.stopped
  flow.stopped = true
  flows.touch(flow)
  return not was_stopped
end

run_even_when_full()
return once(function() return transition(function()
  local cancelled = 0
  for _, target in ipairs(request.targets) do
    local done
    if target.queue then
      done = cancel_job(jobs.load(target.id, target.queue))
    else
      done = cancel_flow(flows.get(target.id))
    end
    if done then cancelled = cancelled + 1 end
  end
  return {cancelled = cancelled}
end) end)
