-- Jobs and workflows that are stored at most once under a name, such as an idempotency key.
--
-- An envelope's option `once` is {name, classes}: its class's name, and then any former ones. The
-- receipt has the id and the class. It stays while the job does, and for a day after that.
-- A job that has `name_lasts`, as a schedule's does, keeps its own name for that long instead.

local jobs = require('core.jobs')
local once = require('base.once')

local OUTLASTS_JOB_BY = 24 * 3600 * 1000

local naming = {}

-- The id that is stored under the name, if any, and its class if that is another.
function naming.find(option)
  local answer = once.recall(option.name, 1)
  if not answer then return nil end
  local id, class = string.sub(answer, 1, jobs.ID_LENGTH), string.sub(answer, jobs.ID_LENGTH + 2)
  for _, own_class in ipairs(option.classes) do
    if class == own_class then return id end
  end
  return id, class
end

-- Gives the name to a job or a workflow, which the caller saves. A child's name comes with its
-- parent as `waiter`, which so gets to wait for whichever job the name goes to.
function naming.give(owner, option)
  once.remember(option.name, 1, owner.id .. ' ' .. option.classes[1])
  owner.names = owner.names or {}
  table.insert(owner.names, option.name)
  if option.waiter then require('durable.children').add_waiter(owner, option.waiter) end
end

-- For a duplicate of the unique job `earlier`, which the caller saves. A hung job would gather the
-- name of every tick that it makes its schedule skip, so those expire by themselves.
function naming.give_to_earlier(earlier, job, option)
  if not job.name_lasts then return naming.give(earlier, option) end
  once.remember(option.name, 1, earlier.id .. ' ' .. option.classes[1], job.name_lasts)
end

function naming.let_expire(owner)
  for i, name in ipairs(owner.names) do
    once.expire(name, i == 1 and owner.name_lasts or OUTLASTS_JOB_BY)
  end
end

return naming
