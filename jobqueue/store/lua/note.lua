-- What a running job records about itself. Only its holder may, and a repeat changes nothing.
--
-- request  id, holder
--          unrepeatable  it is not idempotent and starts now
--          step          a name; ARGV[2] is the step's result
--          progress      any JSON value
--          keep          milliseconds; ARGV[2] is the result, and its key is the last of the KEYS
-- reply    1, or 0 if the job is no longer this holder's
-- include: holding jobs

-- `ID:steps` lists the names, and `ID:step:N` holds the result of the Nth.
local function note_step(job, name, result)
  local names, number = read(K.notes, job.id .. ':steps') or {}, 1
  while names[number] and names[number] ~= name do number = number + 1 end
  names[number] = name
  job.steps = #names
  write(K.notes, job.id .. ':steps', names)
  redis.call('HSET', K.notes, job.id .. ':step:' .. number, result)
end

run_even_when_full()
local queue = holding.queue_of(redis.call('HGET', K.running, request.id))
if not queue then return 0 end
local job = jobs.load(request.id, queue)
job.has_run, job.unrepeatable = true, job.unrepeatable or request.unrepeatable
if request.step then note_step(job, request.step, ARGV[2]) end
if request.progress then write(K.notes, job.id .. ':progress', request.progress) end
if request.keep then redis.call('SET', KEYS[#KEYS], ARGV[2], 'PX', request.keep) end
jobs.save(job)
return 1
