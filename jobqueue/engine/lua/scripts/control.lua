-- An operator's switches.
--
-- request  action  'pause', 'resume' or 'remove' (name is a queue); 'open' or 'reset' (name is a
--                  breaker); 'limit' (name is a guard or a template; see guards/switches.lua);
--                  'run' (name is a delayed job's id); 'restart' or 'reload';
--                  'allow_clear', which turns encryption off; or 'log', which only records `entry`
-- reply    JSON {done}

local activity = require('core.activity')
local call = require('base.call')
local frame = require('base.frame')
local jobs = require('core.jobs')
local keys = require('base.keys')
local queues = require('core.queues')
local ready = require('ready.ready')
local switches = require('guards.switches')

local COUNTS_JOBS = {lined = true, delayed = true, waiting = true, running = true, failed = true}

local request = call.request
local actions = {open = switches.open, reset = switches.reset, limit = switches.limit}

function actions.pause(queue)
  local rejection = queues.register({queue})
  if rejection then return rejection end
  redis.call('SADD', keys.paused, queue)
  return true
end

function actions.resume(queue)
  redis.call('SREM', keys.paused, queue)
  ready.resume(queue)
  return true
end

-- Only a queue that has no job in any state.
function actions.remove(queue)
  if require('ready.measuring').count_plain(queue) > 0 then return false end
  local own_fields, counts = {}, redis.call('HGETALL', keys.counts)
  for i = 1, #counts, 2 do
    local owner, counter = string.match(counts[i], '^([^ ]+) (.+)')
    if owner == queue then
      if COUNTS_JOBS[counter] and counts[i + 1] ~= '0' then return false end
      own_fields[#own_fields + 1] = counts[i]
    end
  end
  if own_fields[1] then redis.call('HDEL', keys.counts, unpack(own_fields)) end
  require('history.statistics').remove_queue(queue)
  redis.call('SREM', keys.queue_names, queue)
  redis.call('SREM', keys.paused, queue)
  redis.call('DEL', keys['wake:' .. queue])
  return true
end

-- A last try that a breaker keeps may go too, unless that breaker is open.
function actions.run(id)
  local job = jobs.load(id)
  local keeper = job and require('guards.parked').keeper_of_last_try(job)
  if keeper and keeper.state ~= 'open' then
    job.failed_call_at = nil
  elseif not job or job.state ~= 'delayed' then
    return false
  end
  require('core.waits').leave(job)
  jobs.add_event(job, 'hurried')
  -- If it has not been due before, both of its deadlines count from now.
  if job.retry_until and job.retry_for then
    job.retry_until = math.min(job.retry_until, call.now + job.retry_for)
  end
  if job.start_by and job.start_within then
    job.start_by = math.min(job.start_by, call.now + job.start_within)
  end
  require('core.moves').make_ready(job)
  return true
end

function actions.restart()
  redis.call('HSET', keys.meta, 'restart', call.now)
  return true
end

function actions.reload()
  redis.call('HSET', keys.meta, 'reload', call.now)
  return true
end

function actions.allow_clear()
  return redis.call('HDEL', keys.meta, 'encrypted_since') == 1
end

function actions.log()
  return true
end

return frame.once(function()
  frame.even_when_full()
  local done = actions[request.action](request.name)
  if type(done) == 'table' then return done end
  if done and request.entry then activity.log('operator', request.entry) end
  return {done = done}
end)
