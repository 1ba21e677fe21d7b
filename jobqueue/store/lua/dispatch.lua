-- Stores new jobs. Its first write grows memory, so a full Redis refuses all of it.
--
-- request  queues  the names used, whose keys are declared
--          groups  each {queue, ids, delay or at, state, debounce}; their bodies follow in ARGV
--          tick    optional {name, due, next}: store only if that schedule is still due then
-- reply    JSON: new id -> the id of the unique job that stands for it
-- include: once queues
-- on demand: unique

local function store_plain(group, offset)
  local fields, entries = {}, {}
  for i, id in ipairs(group.ids) do
    local body = ARGV[offset + i]
    fields[2 * i - 1], fields[2 * i], entries[i] = id, body, queues.entry(id, #body)
  end
  redis.call('HSET', K.jobs, unpack(fields))
  queues.add(group.queue, 'RPUSH', entries)
end

local function store(group, offset, duplicates)
  local due = group.at or after(group.delay or 0)
  if due <= now and not group.state then return store_plain(group, offset) end
  local lib = on_demand()
  for i, id in ipairs(group.ids) do
    local job = {id = id, queue = group.queue}
    for field, value in pairs(group.state or {}) do job[field] = value end
    if job.unique then
      duplicates[id] = lib.unique.dispatch(job, ARGV[offset + i], group.debounce, due)
    else
      redis.call('HSET', K.jobs, id, ARGV[offset + i])
      lib.jobs.run_at(job, due)
    end
  end
end

return once(function()
  local tick, duplicates, offset = request.tick, {}, 1
  local schedule = tick and read(K.schedules, tick.name)
  if tick and not (schedule and schedule.next == tick.due) then
    return reject('TICK', 'another worker has fired this tick')
  end
  local refusal = queues.register(request.queues)
  if refusal then return refusal end
  if tick then
    schedule.last, schedule.next = now, tick.next
    write(K.schedules, tick.name, schedule)
  end
  for _, group in ipairs(request.groups) do
    store(group, offset, duplicates)
    offset = offset + #group.ids
  end
  save_counts()
  return duplicates
end)
