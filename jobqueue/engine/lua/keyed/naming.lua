-- Jobs and workflows that are stored at most once under a name, such as an idempotency key.
--
-- An envelope's option `once` is {name, classes}: its class's name, and then any former ones. The
-- receipt has the id and the class. It stays while the job does, and for a day after that.
-- A job that has `name_lasts`, as a schedule's does, keeps its own name for that long instead.
--
-- The job's record lists its names, so that its end can set their expiry. A unique job also gets
-- those of its duplicates. What its record has no room for goes in the list `names:ID`, which
-- visits work off once the job has ended.

local call = require('base.call')
local jobs = require('core.jobs')
local keys = require('base.keys')
local once = require('base.once')

local OUTLASTS_JOB_BY = 24 * 3600 * 1000
local MOST_IN_RECORD = 10000
local MOST_PER_VISIT = 200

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

local function is_full(owner)
  return #owner.names >= MOST_IN_RECORD
end

-- Gives the name to a job or a workflow, which the caller saves. With `lasts` it expires by itself.
-- A child's name comes with its parent as `waiter`, which so waits for whichever job gets the name.
function naming.give(owner, option, lasts)
  once.remember(option.name, 1, owner.id .. ' ' .. option.classes[1], lasts)
  if option.waiter then require('durable.children').add_waiter(owner, option.waiter) end
  if lasts then return end
  owner.names = owner.names or {}
  if is_full(owner) then
    redis.call('RPUSH', keys['names:' .. owner.id], option.name)
  else
    table.insert(owner.names, option.name)
  end
end

-- For a duplicate of the unique job `earlier`, which the caller saves. A tick's name expires by
-- itself, or a hung job would gather that of every tick that it makes its schedule skip.
function naming.give_to_earlier(earlier, job, option)
  naming.give(earlier, option, job.name_lasts)
end

function naming.let_expire(owner)
  for i, name in ipairs(owner.names) do
    once.expire(name, i == 1 and owner.name_lasts or OUTLASTS_JOB_BY)
  end
  if is_full(owner) then require('base.visits').touch('names:' .. owner.id) end
end

-- Lets some more of an ended job's names expire. Returns when to go on, if any are left.
function naming.visit(list)
  for _ = 1, math.min(MOST_PER_VISIT, call.budget.items) do
    local name = redis.call('LPOP', keys[list])
    if not name then return nil end
    once.expire(name, OUTLASTS_JOB_BY)
    call.budget.items = call.budget.items - 1
  end
  return call.now
end

return naming
