-- Workflows' records. 0.1.0 listed neither workflows nor their members.

local call = require('base.call')
local keys = require('base.keys')
local records = require('base.records')
local roster = require('workflows.roster')

local PAGE = 500
local UNKNOWN_MEMBER = '' -- It has ended, or a later step fills it in.

local workflows = {}

-- For a job or a nested workflow that may be missing from the list of the workflow around it.
function workflows.list_later(member, name)
  local about = {flow = member.flow, position = member.position, reported = member.reported}
  records.write(keys['old:unlisted_members'], member.id .. ' ' .. name, about)
end

function workflows.list_member(entry, about)
  local member = cjson.decode(about)
  local members = keys['members:' .. member.flow]
  if redis.call('LINDEX', members, member.position - 1) ~= UNKNOWN_MEMBER then return end
  redis.call('LSET', members, member.position - 1, entry)
  roster.note_outcome(member, member.reported)
  call.budget.items = call.budget.items - 1
end

-- Returns whether the list is still too short.
local function lengthen_list(flow)
  local members, added = keys['members:' .. flow.id], {}
  for i = 1, math.min(PAGE, flow.total - redis.call('LLEN', members)) do
    added[i] = UNKNOWN_MEMBER
  end
  call.budget.items = call.budget.items - #added / 10
  return added[1] and redis.call('RPUSH', members, unpack(added)) < flow.total
end

function workflows.record(id, stored)
  local flow = cjson.decode(stored)
  if lengthen_list(flow) then return true end
  if flow.flow then workflows.list_later(flow, flow.kind) end
  if flow.stalled then redis.call('ZREM', keys.waiting, flow.stalled) end
  redis.call('UNLINK', keys['redrives:' .. id])
  flow.stalled = nil
  roster.list(flow)
  records.write(keys.flows, id, flow)
  -- Its next visit cancels the members that it had let out already.
  if flow.stopped then redis.call('ZADD', keys.timers, 'LT', call.now, 'flow:' .. id) end
end

return workflows
