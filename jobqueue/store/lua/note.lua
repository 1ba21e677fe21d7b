-- What a running job records about itself. Only its holder may, and a repeat changes nothing.
--
-- request  id, owner  the job and its holder
--          begun      it is not idempotent and starts now
--          step       a name; ARGV[2] is the step's result
--          progress   any JSON value
--          keep       milliseconds; ARGV[2] is the result, and its key is the last of the KEYS
-- reply    1, or 0 if the job is no longer this holder's
-- include: settle

run_even_when_full()
local job = settle.held(request.id, request.owner)
if not job then return 0 end
job.started, job.begun = true, job.begun or request.begun
if request.step then
  local steps = read(K.notes, job.id .. ':steps') or {}
  steps[request.step], job.has_steps = ARGV[2], true
  write(K.notes, job.id .. ':steps', steps)
end
if request.progress then write(K.notes, job.id .. ':progress', request.progress) end
if request.keep then redis.call('SET', KEYS[#KEYS], ARGV[2], 'PX', request.keep) end
jobs.save(job)
return 1
