-- Ready and running jobs.
--
-- Format 1 kept ready jobs in lists. An entry was the id, the time at which the job became ready,
-- and perhaps its size. The entry of a cancelled job stayed in its list.

local call = require('base.call')
local convert_body = require('migrate.bodies')
local counters = require('base.counters')
local fifo = require('ready.fifo')
local keys = require('base.keys')
local lines = require('ready.lines')
local progress = require('migrate.progress')

local ID_LENGTH, TIME_DIGITS = 14, 13
local PAGE = 250

local queues = {}

-- Moves some of a list to the ready jobs of that `name`. Returns whether it has more.
local function move_list(list, name)
  local key, members, moved = fifo.key_of(name), {}, 0
  local score = tonumber(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]) or 0
  for _, entry in ipairs(redis.call('LRANGE', list, 0, PAGE - 1)) do
    if call.budget.bytes <= 0 then break end
    local id = string.sub(entry, 1, ID_LENGTH)
    if convert_body(id) then
      score = math.max(score + 1, string.sub(entry, ID_LENGTH + 1, ID_LENGTH + TIME_DIGITS) * 1000)
      members[#members + 1] = call.digits(score)
      members[#members + 1] = id
      progress.count_job()
    end
    moved = moved + 1
  end
  if members[1] then redis.call('ZADD', key, unpack(members)) end
  redis.call('LTRIM', list, moved, -1)
  call.budget.items = call.budget.items - moved
  return redis.call('EXISTS', list) == 1
end

function queues.plain_jobs(queue)
  if move_list(keys['queues:' .. queue], queue) then return true end
  redis.call('SADD', keys.queue_names, queue)
  if not fifo.first_since(queue) then redis.call('ZREM', keys.active, queue) end
end

function queues.line(name, stored)
  local is_of_ready_jobs = string.find(name, '^line:')
  if is_of_ready_jobs and move_list(keys[name], name) then return true end
  local record = cjson.decode(stored)
  for _, spec in ipairs(record.guards or {}) do require('migrate.guards').rename_id(spec) end
  redis.call('HSET', keys.lines, name, cjson.encode(record))
  if not is_of_ready_jobs then return end
  local line = lines.get(name)
  line.size, line.since = redis.call('ZCARD', fifo.key_of(name)), fifo.first_since(name)
  line.deep_pushes = nil
  counters.add(line.queue, 'lined', line.size)
  lines.touch(line)
end

-- It stays with its holder, whose lease has run out. So the first worker recovers it as usual.
function queues.running_job(id, holder_and_queue)
  convert_body(id)
  redis.call('HSET', keys.running, id, holder_and_queue .. ' ' .. call.digits(call.now) .. ' 0')
  counters.add(string.match(holder_and_queue, ' (.*)'), 'running', 1)
  progress.count_job()
end

return queues
