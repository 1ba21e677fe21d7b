-- Reads what stands between one job and its start, in a time that does not grow with the queue.
--
-- request  id, queue
-- reply    JSON. For a job that waits for its ordering key, {held_up_by, is_blocked}. For a ready
--          one {ahead}, with its queue's `running`, `microseconds` and `runs`. Else nothing.

local call = require('base.call')
local frame = require('base.frame')
local jobs = require('core.jobs')
local keys = require('base.keys')
local places = require('ready.places')

local request = call.request

local function counter(name)
  return tonumber(redis.call('HGET', keys.counts, request.queue .. ' ' .. name)) or 0
end

local function standing(job, body)
  if job.order and not job.holds_key and not job.failed then
    local holder = redis.call('HGET', keys.ordering, job.order)
    return {held_up_by = holder or nil, is_blocked = holder and jobs.load(holder).blocks_key}
  end
  local is_running = redis.call('HEXISTS', keys.running, job.id) == 1
  if is_running or job.parked or job.alarm or job.failed then return {} end
  local runs = 0
  for bucket = 0, request.buckets - 1 do runs = runs + counter('runs:' .. bucket) end
  return {
    ahead = places.jobs_ahead(job, body),
    running = counter('running'),
    microseconds = counter('microseconds'),
    runs = runs,
  }
end

return frame.run(function()
  local body = redis.call('HGET', keys.jobs, request.id)
  return body and cjson.encode(standing(jobs.load(request.id, request.queue), body))
end)
