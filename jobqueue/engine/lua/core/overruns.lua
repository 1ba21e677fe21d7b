-- Runs that go on after their timeout has been recorded.
--
-- The job moves on at once: it spends its try, and is delayed or fails. The run stays behind in
-- the hash `overruns` with the job's Concurrency slots and its ordering key, since the job may be
-- deleted meanwhile.
-- A retry that comes due before the run has stopped waits in the lane `overrun:ID`.

local call = require('base.call')
local jobs = require('core.jobs')
local keys = require('base.keys')
local records = require('base.records')

local overruns = {}

function overruns.begin(job)
  local run = {id = job.id, holder = call.request.holder, guards = {}, order = job.order}
  for name, taken in pairs(job.guards or {}) do
    if string.find(name, '^concurrency:') then run.guards[name], job.guards[name] = taken, nil end
  end
  job.overrunning = true
  records.write(keys.overruns, job.id, run)
end

local function finish(run)
  redis.call('HDEL', keys.overruns, run.id)
  require('guards.admission').free(run)
  local job = jobs.load(run.id)
  if run.order and not job.holds_key then require('core.ordering').pass_on(run.order) end
  if not job.overrunning then return end
  job.overrunning = nil
  if not job.parked then return jobs.save(job) end
  require('core.lanes').unpark(job)
  require('core.moves').make_ready(job)
end

-- The calling holder says that these runs have stopped.
function overruns.stopped(ids)
  for _, id in ipairs(ids) do
    local run = records.read(keys.overruns, id)
    if run and run.holder == call.request.holder then finish(run) end
  end
end

-- A run ends with its holder.
function overruns.end_orphans()
  for _, stored in ipairs(redis.call('HVALS', keys.overruns)) do
    local run = cjson.decode(stored)
    if not redis.call('ZSCORE', keys.leases, run.holder) then finish(run) end
  end
end

return overruns
