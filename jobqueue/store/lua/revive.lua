-- Gives failed jobs a new round of tries.
--
-- request  ids
--          before           optional: leave alone a job that has failed again since this time
--          start, interval  optional: when the first is due, and the milliseconds between them
-- reply    JSON {revived, blocked}, with id -> 'unique' or 'workflow' for each that stays failed
-- include: once transition endings

run_even_when_full()
return once(function() return transition(function()
  local revived, blocked = 0, {}
  for _, id in ipairs(request.ids) do
    local record = read(K.failed, id)
    if record and record.failed_at <= (request.before or now) then
      local job = jobs.load(id, record.queue)
      local due = math.floor((request.start or now) + revived * (request.interval or 0))
      if flows.stopped(job) then
        blocked[id] = 'workflow'
      elseif failures.revive(job, due) then
        revived = revived + 1
        if #request.ids == 1 then jobs.log('revived', job, {}) end
      else
        blocked[id] = 'unique'
      end
    end
  end
  return {revived = revived, blocked = blocked}
end) end)
