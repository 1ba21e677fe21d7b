-- What operators ask about ready jobs: where one is, and how long they have waited.

local bodies = require('core.bodies')
local fifo = require('ready.fifo')
local jobs = require('core.jobs')
local keys = require('base.keys')
local lines = require('ready.lines')

local LINES_READ = 200

local measuring = {}

function measuring.count_plain(queue)
  return redis.call('ZCARD', fifo.key_of(queue))
end

local function bare_in(queue, id)
  local score = queue and redis.call('ZSCORE', fifo.key_of(queue), id)
  if not score then return nil end
  return jobs.bare(id, queue, 'ready', fifo.time_of(score), fifo.time_of(score))
end

-- A ready job that has no record, or nil. Its body names its queue, unless that is corrupt.
function measuring.find_bare(id)
  local body = redis.call('HGET', keys.jobs, id)
  if not body then return nil end
  local _, named_queue = bodies.read_header(body)
  local job = bare_in(named_queue, id)
  for _, queue in ipairs(job and {} or redis.call('SMEMBERS', keys.queue_names)) do
    job = job or bare_in(queue, id)
  end
  return job
end

-- Since when the queue's longest-waiting job has been ready, parked at a guard or looping on
-- `Release`.
function measuring.waiting_since(queue)
  local of_lines = redis.call('ZRANGE', keys['oldest:' .. queue], 0, 0, 'WITHSCORES')[2]
  return math.min(fifo.first_since(queue) or math.huge, tonumber(of_lines) or math.huge)
end

-- Lines of a higher priority go first, and those of the same take turns with the job's own.
local function ahead_in_other_lines(job, own_ahead)
  local priority = job.priority or 0
  local function share_of(line)
    if line.priority > priority then return line.size end
    return line.priority == priority and math.min(line.size, own_ahead) or 0
  end

  local ahead, read = 0, 0
  for _, line in ipairs(lines.offered(job.queue, false, LINES_READ)) do
    if line.priority < priority then break end
    if line.name ~= job.line and not line.guards then ahead = ahead + share_of(line) end
    read = read + 1
  end
  -- Where there are more lines, those that were read stand for them all.
  if read == LINES_READ then ahead = ahead * lines.count_offered(job.queue, priority) / read end
  if job.line then
    ahead = ahead + share_of({priority = 0, size = measuring.count_plain(job.queue)})
  end
  return math.floor(ahead)
end

function measuring.jobs_ahead(job)
  local own_ahead = redis.call('ZRANK', fifo.key_of(job.line or job.queue), job.id) or 0
  return own_ahead + ahead_in_other_lines(job, own_ahead)
end

return measuring
