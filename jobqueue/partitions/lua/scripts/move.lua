-- The steps by which a job goes on in another partition; see partitions/moving.py.
--
-- request  action  one of the functions below
--          id      the job's

local call = require('base.call')
local ending = require('core.ending')
local frame = require('base.frame')
local holding = require('holders.holding')
local jobs = require('core.jobs')
local notes = require('core.notes')
local once = require('base.once')
local pointers = require('partitions.pointers')
local waits = require('core.waits')

local TRY_AGAIN_AFTER = 1000

local request = call.request
local actions = {}

-- Takes the job from `holder`, and points it to the partition `to`, which `place` has picked. From
-- now on it never runs here. Returns 'gone' if the holder no longer has it, and else why it stays.
function actions.let_go()
  local job = holding.held({request.id})[1]
  if not job then return 'gone' end
  if job.cancelling == 'now' then return 'cancelling' end
  if job.flow or job.results then return 'workflow' end
  frame.even_when_full() -- Moving jobs may be the only way for a full node to gain room.
  holding.take_back({job})
  if job.guards then require('guards.admission').free(job, 'unstarted') end
  if require('core.cancelling').end_if_called_off(job) then return 'gone' end
  if not job.moving then
    job.moves = (job.moves or 0) + 1
    -- Unless its key follows its guards, it would be sent back and forth for ever.
    job.partition = job.partition and request.place
    job.moving = {to = request.to, record = jobs.encode(job)}
    -- Only the copy may expire, or stand for a new dispatch.
    job.start_within, job.start_by, job.retry_for, job.retry_until = nil, nil, nil, nil
    if job.unique then require('keyed.unique').release(job) end
    pointers.set('ids', job.id, request.to)
  end
  waits.park(job, nil, nil, call.now + TRY_AGAIN_AFTER)
  return 'gone'
end

-- For a job that has been let go: {partition, record, notes, the answers under its names}.
function actions.read()
  local job = jobs.load(request.id)
  if not (job and job.moving) then return nil end
  local answers = {}
  for i, name in ipairs(job.names or {}) do answers[i] = once.recall(name, 1) end
  return {job.moving.to, job.moving.record, redis.call('HGETALL', notes.key_of(job.id)), answers}
end

-- Stores it in its new partition. The request is that of scripts/dispatch.lua, with `notes` and
-- `answers`, each a table by name.
function actions.arrive()
  if call.now > request.not_after then return frame.reject('LATE', 'it came too late') end
  -- It has been here before, and that record is yet to be deleted.
  if jobs.load(request.id) then return frame.reject('LATE', 'it came back too soon') end
  local rejection = request.large and require('core.bodies').check_arrived()
  rejection = rejection or require('core.queues').register(request.queues)
  if rejection then return rejection end
  local duplicates = require('core.placing').place(request.groups, 2)
  if next(duplicates) then return duplicates end
  local notes_key = notes.key_of(request.id)
  for name, note in pairs(request.notes) do redis.call('HSET', notes_key, name, note) end
  for name, answer in pairs(request.answers) do once.remember(name, 1, answer) end
  return duplicates
end

-- Deletes the original of move number `moves`, with a `reason` for core/ending.lua. A holder
-- that has claimed it meanwhile will do so itself. Returns whether it is gone.
function actions.depart()
  local job = jobs.load(request.id)
  if not (job and job.moving and job.moves == request.moves) then return 1 end
  if job.state == 'running' then return 0 end
  frame.even_when_full()
  if job.state == 'failed' then -- Its holders kept dying.
    require('core.failures').forget(job)
  else
    waits.leave(job)
    ending.finish({job}, request.reason)
  end
  return 1
end

if request.action == 'arrive' then return frame.once(actions.arrive) end
return frame.run(actions[request.action])
