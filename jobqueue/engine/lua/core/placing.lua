-- Putting new envelopes where they belong.
--
-- A group is envelopes that are alike: {queue, ids} and their options, which are `delay` or `at`,
-- `debounce`, `former_keys`, `once`, and `state`, from which their records are made. Parts of a
-- workflow have `flow` or `kind`. Those that have `signal` are no jobs, and go to a job's mailbox.

local bodies = require('core.bodies')
local call = require('base.call')
local ready = require('ready.ready')

local placing = {}

-- Gives a job the keys that are made from its payload, as an envelope's `state` has them.
function placing.set_keys(job, state)
  job.tenant = state.tenant
  job.unique = state.unique and {state.unique, unpack(state.aliases or {})}
  job.aliases, job.order = nil, nil
end

local function new_job(id, group)
  local job = {id = id, queue = group.queue, dispatched_at = call.now}
  if not group.state then return job end
  for field, value in pairs(group.state) do job[field] = value end
  if job.order then job.lock = 'order:' .. job.order end
  placing.set_keys(job, group.state)
  return job
end

-- Returns the id of the job that stands for this one, if it is not stored.
local function place_job(id, position, group, due)
  local job = new_job(id, group)
  if job.unique then
    local earlier = require('keyed.unique').dispatch(job, position, group, due)
    if group.once then
      local naming = require('keyed.naming')
      if earlier then
        naming.give_to_earlier(earlier, job, group.once)
      else
        naming.give(job, group.once)
      end
      require('core.jobs').save(earlier or job)
    end
    return earlier and earlier.id
  end
  if group.once then require('keyed.naming').give(job, group.once) end
  if group.flow then
    require('workflows.upload').add_job(job, group)
  else
    require('core.moves').start_round(job, due)
  end
  return nil
end

local function place_group(group, first_body, duplicates)
  if group.signal then return require('durable.mailbox').place(group, first_body, duplicates) end
  if group.kind then return require('workflows.upload').add_workflows(group) end
  local due = group.at or call.after(group.delay or 0)
  local is_unique = group.state and group.state.unique
  if not is_unique then bodies.store(group.ids, first_body) end
  local is_bare = due <= call.now and not (group.state or group.flow or group.once)
  if is_bare then return ready.add_plain(group.queue, group.ids) end
  for i, id in ipairs(group.ids) do
    duplicates[id] = place_job(id, first_body + i - 1, group, due)
  end
end

-- A job from an outbox has no caller left to hear that its name is another class's. So it is stored
-- as a failure, where it can be seen and retried.
local function fail_for_its_name(group, position, other_class)
  local job = {id = group.ids[1], queue = group.queue, dispatched_at = call.now}
  bodies.store(group.ids, position)
  require('core.failures').declare(job, 'error', 'ConfigError',
    'Its idempotency_key belongs to a ' .. other_class .. '. Give each class its own keys.')
end

-- Returns whether the group, which has one envelope, is left out because its name is taken.
local function is_repeat(group, position, duplicates)
  local id, first, other_class = group.ids[1], require('keyed.naming').find(group.once)
  if other_class and call.request.remember and not group.kind then
    fail_for_its_name(group, position, other_class)
  else
    duplicates[id], duplicates['class of ' .. id] = first, other_class
  end
  return first ~= nil
end

-- The envelopes' bodies are among the arguments, in order, from the position `first_body`.
-- Returns a table from the id of each duplicate to that of the job or workflow that stands for it.
-- If that one has the same name and another class, the class is under 'class of ID'.
function placing.place(groups, first_body)
  local duplicates, left_out = {}, {}
  for _, group in ipairs(groups) do
    if left_out[group.flow] or (group.once and is_repeat(group, first_body, duplicates)) then
      for _, id in ipairs(group.ids) do left_out[id] = true end
    else
      place_group(group, first_body, duplicates)
    end
    first_body = first_body + #group.ids
  end
  if call.request.large then bodies.discard_unused() end
  return duplicates
end

return placing
