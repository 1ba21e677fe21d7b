-- Jobs and workflows that are stored at most once under a name, such as an idempotency key.
--
-- An envelope's option `once` is {name, classes}: its class's name, and then any former ones. The
-- receipt has the id and the class. It stays while the job does, and for a day after that.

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

-- Gives the name to a job or a workflow, which the caller saves. A unique job gathers the names of
-- its duplicates.
function naming.give(owner, option)
  once.remember(option.name, 1, owner.id .. ' ' .. option.classes[1])
  owner.names = owner.names or {}
  table.insert(owner.names, option.name)
end

function naming.let_expire(owner)
  for _, name in ipairs(owner.names) do once.expire(name, OUTLASTS_JOB_BY) end
end

return naming
