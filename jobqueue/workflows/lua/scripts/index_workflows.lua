-- Lists one more page of the stored workflows, and then starts over. Those that 0.1.0 has stored
-- would otherwise be listed only once they move.

local frame = require('base.frame')
local keys = require('base.keys')
local records = require('base.records')
local roster = require('workflows.roster')

local PAGE = 500

return frame.run(function()
  frame.even_when_full()
  local start = redis.call('HGET', keys.meta, 'workflows_listed') or 0
  local cursor, page = unpack(redis.call('HSCAN', keys.flows, start, 'COUNT', PAGE))
  for i = 1, #page, 2 do
    local flow = cjson.decode(page[i + 1])
    local listed = flow.listed
    roster.list(flow)
    if flow.listed ~= listed then records.write(keys.flows, flow.id, flow) end
  end
  redis.call('HSET', keys.meta, 'workflows_listed', cursor)
  return 1
end)
