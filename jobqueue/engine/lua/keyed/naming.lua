-- Jobs and workflows that are stored at most once under a name, such as an idempotency key.
--
-- An envelope's option `once` is {name, classes}: its class's name, and then any former ones. The
-- receipt has the id and the class. It stays while the job does, and for a day after that.
-- A job that has `name_lasts`, as a schedule's does, keeps its own name for that long instead.

local jobs = require('core.jobs')
local once = require('base.once')

local OUTLASTS_JOB_BY = 24 * 3600 * 1000
local MOST_NAMES = 10000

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

-- Gives the name to a job or a workflow, which the caller saves. With `lasts` it expires by itself.
-- A child's name comes with its parent as `waiter`, which so waits for whichever job gets the name.
function naming.give(owner, option, lasts)
  once.remember(option.name, 1, owner.id .. ' ' .. option.classes[1], lasts)
  if option.waiter then require('durable.children').add_waiter(owner, option.waiter) end
  if lasts then return end
  owner.names = owner.names or {}
  table.insert(owner.names, option.name)
end

-- For a duplicate of the unique job `earlier`, which the caller saves. A hung job would gather the
-- name of every tick that it makes its schedule skip, and a busy one ever more idempotency keys.
function naming.give_to_earlier(earlier, job, option)
  local is_full = #(earlier.names or {}) >= MOST_NAMES
  naming.give(earlier, option, job.name_lasts or (is_full and OUTLASTS_JOB_BY))
end

function naming.let_expire(owner)
  for i, name in ipairs(owner.names) do
    once.expire(name, i == 1 and owner.name_lasts or OUTLASTS_JOB_BY)
  end
end

return naming
