-- The parts of migrate/partitions.py that change a store.

local call = require('base.call')
local jobs = require('core.jobs')
local keys = require('base.keys')

local SCAN_PAGE = 500

local partitions = {}

local function take_out(job)
  if job.state == 'running' then return require('holders.holding').take_back({job}) end
  if job.state == 'failed' then return require('core.failures').remove(job) end
  require('core.waits').leave(job)
end

-- request  ids  the jobs that were copied to another partition, and are not to run here
function partitions.drop_originals()
  for _, id in ipairs(call.request.ids) do
    local job = jobs.load(id)
    if job then
      take_out(job)
      if job.guards then require('guards.admission').free(job, 'unstarted') end
      require('core.ending').finish({job}, 'moved')
    end
  end
  return 1
end

-- A row's receipt listed the numbers of partitions by which this one had stored a share of the row.
-- Shares by another number than the present one are noted, for the home.
local function convert_row_receipt(key, name, number, reply)
  local counts, has_present_share = reply.partitions or {1}, false
  local is_large_workflow = number > #counts
  for _, count in ipairs(counts) do
    if count == call.request.partitions or is_large_workflow then
      has_present_share = true
    else
      redis.call('SADD', keys['old:inherited'], name .. ' ' .. call.request.number .. '/' .. count)
    end
  end
  if not has_present_share then return redis.call('DEL', key) end
  local lasts = math.min(redis.call('PTTL', key), call.request.receipt_lasts)
  reply.partitions = nil
  require('base.once').remember(name, is_large_workflow and number or 1, cjson.encode(reply), lasts)
end

local function convert_receipt(key)
  local name = string.sub(key, #keys['receipt:'] + 1)
  if string.find(name, '^forward:') then return redis.call('DEL', key) end
  local number, reply = string.match(redis.call('GET', key) or '', '^(%d+) (.*)')
  local is_of_row = number and string.find(name, '%.%d+$')
  if is_of_row and redis.call('SADD', keys['old:receipts'], name) == 1 then
    convert_row_receipt(key, name, tonumber(number), cjson.decode(reply))
  end
end

-- request  cursor              '0' at first, then as last returned
--          number, partitions  this partition, and how many there are
--          receipt_lasts       milliseconds, in place of format 1's ten years
function partitions.convert_receipts()
  local cursor = call.request.cursor
  local page = redis.call('SCAN', cursor, 'MATCH', keys['receipt:*'], 'COUNT', SCAN_PAGE)
  for _, key in ipairs(page[2]) do convert_receipt(key) end
  return page[1]
end

return partitions
