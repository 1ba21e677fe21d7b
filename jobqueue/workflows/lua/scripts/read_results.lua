-- Reads a page of a workflow's results. See workflows/results.lua.
--
-- request  root, flow, first, last   the outermost workflow, the one to read, and the positions
-- reply    {the next position to read, results}. A member that has not succeeded is left out, and
--          a nested batch comes as {its id, its number of members}.

local call = require('base.call')
local frame = require('base.frame')
local results = require('workflows.results')

local PAGE_BYTES = 1024 * 1024

local request = call.request

local function result_at(flow_id, position)
  local key, field = results.key(request.root), results.field(flow_id, position)
  local result, nested = unpack(redis.call('HMGET', key, field, field .. ':nested'))
  if not nested then return result end
  nested = cjson.decode(nested)
  if nested.kind == 'batch' then return {nested.id, nested.total} end
  -- A chain's result is that of its last link. One with no links gives an empty text.
  return result_at(nested.id, nested.total) or ''
end

return frame.run(function()
  if redis.call('HEXISTS', require('base.keys').flows, request.root) == 0 then return nil end
  local page, bytes, position = {}, 0, request.first
  local last = math.min(request.last, position + call.budget.items - 1)
  while position <= last and bytes < PAGE_BYTES do
    local result = result_at(request.flow, position)
    if result then
      page[#page + 1] = result
      bytes = bytes + #result
    end
    position = position + 1
  end
  return {position, page}
end)
