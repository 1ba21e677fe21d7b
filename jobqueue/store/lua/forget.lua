-- Deletes failed jobs.
--
-- request  ids
--          before  optional: leave alone a job that has failed again since this time
-- reply    JSON {deleted}
-- include: once transition endings

run_even_when_full()
return once(function() return transition(function()
  local deleted = 0
  for _, id in ipairs(request.ids) do
    local record = read(K.failed, id)
    if record and record.failed_at <= (request.before or now) then
      local job = jobs.load(id, record.queue)
      failures.remove(job)
      jobs.finish(job, 'cancelled')
      deleted = deleted + 1
    end
  end
  return {deleted = deleted}
end) end)
