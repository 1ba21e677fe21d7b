-- How many jobs are ahead of a ready one.
--
-- A list is slow to search. So each list counts the jobs that are pushed deep into it, and such a
-- job is given that count as its `mark`. The list's length, less the pushes since, says where to
-- look. A job with no mark is near the front.

local jobs = require('core.jobs')
local keys = require('base.keys')
local lines = require('ready.lines')
local lists = require('ready.lists')
local ready = require('ready.ready')

local LINES_READ = 200

local places = {}

local function ahead_in_list(key, id, later_pushes)
  local last = lists.DEEP
  if later_pushes then last = math.max(last, redis.call('LLEN', key) - later_pushes) end
  local first = last - lists.DEEP
  local ahead = first
  for _, entry in ipairs(redis.call('LRANGE', key, first, last - 1)) do
    local other = string.sub(entry, 1, jobs.ID_LENGTH)
    if other == id then break end
    ahead = ahead + redis.call('HEXISTS', keys.jobs, other) -- A cancelled job has no body.
  end
  return ahead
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
    ahead = ahead + share_of({priority = 0, size = redis.call('LLEN', ready.list_of(job.queue))})
  end
  return math.floor(ahead)
end

function places.jobs_ahead(job, body)
  local line = job.line and lines.get(job.line)
  local mark = job.is_bare and ready.mark_in(body) or job.mark
  local pushes = line and line.deep_pushes or ready.count_deep_pushes(job.queue)
  local key = line and keys[line.name] or ready.list_of(job.queue)
  local own_ahead = ahead_in_list(key, job.id, mark and pushes - mark)
  return own_ahead + ahead_in_other_lines(job, own_ahead)
end

return places
