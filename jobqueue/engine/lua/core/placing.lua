-- Putting new envelopes where they belong.
--
-- A group is envelopes that are alike: {queue, ids} and their options, which are `delay` or `at`,
-- `debounce`, `former_keys`, and `state`, their first state record. Parts of a workflow have
-- `flow` or `kind`.

local call = require('base.call')
local keys = require('base.keys')
local ready = require('ready.ready')

local placing = {}

local function store_bodies(ids, first_body)
  local fields, bodies = {}, call.arguments
  for i = 1, #ids do fields[2 * i - 1], fields[2 * i] = ids[i], bodies[first_body + i - 1] end
  redis.call('HSET', keys.jobs, unpack(fields))
end

local function new_job(id, group)
  local job = {id = id, queue = group.queue, dispatched_at = call.now}
  for field, value in pairs(group.state or {}) do job[field] = value end
  return job
end

local function place_group(group, first_body, duplicates)
  local due = group.at or call.after(group.delay or 0)
  if group.kind then return require('workflows.upload').add_workflows(group) end
  if group.state and group.state.unique then
    for i, id in ipairs(group.ids) do
      local job, body = new_job(id, group), call.arguments[first_body + i - 1]
      duplicates[id] = require('core.unique').dispatch(job, body, group, due)
    end
    return
  end
  local is_bare = due <= call.now and not group.state and not group.flow
  if is_bare then ready.add_bare(group.queue, group.ids, call.arguments, first_body) end
  store_bodies(group.ids, first_body)
  if is_bare then return end
  for _, id in ipairs(group.ids) do
    if group.flow then
      require('workflows.upload').add_job(new_job(id, group), group)
    elseif group.state and group.state.order then
      require('core.ordering').join(new_job(id, group), due)
    else
      require('core.moves').run_at(new_job(id, group), due)
    end
  end
end

-- The envelopes' bodies are among the arguments, in order, from the position `first_body`.
-- Returns a table from the id of each duplicate to that of the unique job that stands for it.
function placing.place(groups, first_body)
  local duplicates = {}
  for _, group in ipairs(groups) do
    place_group(group, first_body, duplicates)
    first_body = first_body + #group.ids
  end
  return duplicates
end

return placing
