-- Runs that go on after their timeout has been recorded, or after their job was cancelled.
--
-- The job moves on at once: it spends its try, and is delayed or ends. The run stays behind in the
-- hash `overruns`, and holds the job's lock and its room at Concurrency limits until it stops.
-- A retry that comes due before then waits at the gate `overrun:ID`.

local call = require('base.call')
local keys = require('base.keys')
local records = require('base.records')

local overruns = {}

function overruns.begin(job)
  local run = {id = job.id, holder = call.request.holder, guards = {}, lock = job.lock}
  for name, taken in pairs(job.guards or {}) do
    if string.find(name, '^concurrency:') then run.guards[name], job.guards[name] = taken, nil end
  end
  job.has_run = true
  records.write(keys.overruns, job.id, run)
end

local function finish(run)
  redis.call('HDEL', keys.overruns, run.id)
  require('guards.admission').free(run)
  if run.lock then require('keyed.locks').release_after_run(run.lock, run.id) end
  local retry = require('core.waits').wake('overrun:' .. run.id)
  if retry then require('core.moves').make_ready(retry) end
end

-- The calling holder says that these runs have stopped.
function overruns.stopped(ids)
  for _, id in ipairs(ids) do
    local run = records.read(keys.overruns, id)
    if run and run.holder == call.request.holder then finish(run) end
  end
end

-- After a rollback, Redis may have forgotten that some of the holder's runs have stopped.
function overruns.stopped_all_but(ids)
  local goes_on = {}
  for _, id in ipairs(ids) do goes_on[id] = true end
  for _, id in ipairs(redis.call('HKEYS', keys.overruns)) do
    if not goes_on[id] then overruns.stopped({id}) end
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
