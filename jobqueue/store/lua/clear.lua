-- Deletes jobs from the front of a ready list. Notices stay, since failures must be announced.
--
-- request  queue, most
-- reply    JSON {deleted}
-- include: once transition endings

run_even_when_full()
return once(function() return transition(function()
  local queue, deleted = request.queue, 0
  local key = queues.key(queue)
  for _, entry in ipairs(redis.call('LPOP', key, request.most) or {}) do
    local job = jobs.load(string.sub(entry, 1, ID_LENGTH), queue)
    if job.notice then
      redis.call('RPUSH', key, entry)
    else
      jobs.drop(job)
      if not job.cancelled then deleted = deleted + 1 end
    end
  end
  if redis.call('EXISTS', key) == 0 then redis.call('ZREM', K.active, queue) end
  return {deleted = deleted}
end) end)
