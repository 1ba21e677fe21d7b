-- One bounded part of a store's migration. migrate/migration.py has the order of the actions.
--
-- request  action  one of those below
--          format  the format that the caller expects the store to be in
--          to      for `close` and `open`: the format that it is in afterwards

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local progress = require('migrate.progress')
local steps = require('migrate.steps')

local PAGE = 100
-- A record is read, converted and written, so a call takes on less than the usual budget.
local MOST_ITEMS, MOST_BYTES = 200, 1024 * 1024

-- What format 2 has no use for, or the steps have only read.
local LEFTOVER_KEYS = {
  'delayed', 'timetable_jobs:code', 'timetable_jobs:stored',
  'old:step_names', 'old:forwards', 'old:forward_to', 'old:receipts', 'old:inherited',
  'worker_details',
}
local LEFTOVER_META = {
  'review_at', 'take_over_cursor', 'workflows_listed', 'watcher', 'watch_at', 'migrated_jobs',
}

local request = call.request
local actions = {}

local function name_of(step)
  return step.hash or step.set or step.sorted_set
end

-- From here on old processes are refused. 0.2.0 checks the format in every script, but 0.1.0 only
-- when it connects. A new `catalog` has it connect again, except for a dispatch. That begins by
-- reading the set `queues`, and fails since that is no longer a set.
function actions.close()
  if request.unless_in_use and redis.call('ZCOUNT', keys.leases, call.now, '+inf') > 0 then
    return 0
  end
  for _, step in ipairs(steps) do
    local key, aside = keys[name_of(step)], keys['old:' .. name_of(step)]
    if redis.call('EXISTS', key) == 1 then redis.call('RENAME', key, aside) end
  end
  -- These cannot wait until the end: in format 2 they belong to apps named `code` and `stored`.
  redis.call('UNLINK', keys['ticks:code'], keys['ticks:stored'])
  redis.call('SET', keys.queues, 'This namespace has been migrated. Upgrade jobqueue.')
  redis.call('HSET', keys.meta, 'format', request.to, 'catalog', 'migrated')
  return 1
end

local function convert_one(step, key, field)
  local value = step.hash and redis.call('HGET', key, field)
    or step.sorted_set and redis.call('ZSCORE', key, field) or ''
  call.budget.items, call.budget.bytes = call.budget.items - 1, call.budget.bytes - #value
  if step.convert(field, value) then return end
  redis.call(step.hash and 'HDEL' or step.set and 'SREM' or 'ZREM', key, field)
end

-- Returns whether the step is done. Unlike a scan's cursor, picking at random survives a failover.
local function take_step(step)
  local key = keys['old:' .. name_of(step)]
  local pick = step.hash and 'HRANDFIELD' or step.set and 'SRANDMEMBER' or 'ZRANDMEMBER'
  while call.has_budget() do
    local fields = redis.call(pick, key, PAGE)
    if not fields[1] then return true end
    for _, field in ipairs(fields) do
      if call.has_budget() then convert_one(step, key, field) end
    end
  end
  return false
end

-- Returns {whether there is more to do, how many jobs are converted so far}.
function actions.convert()
  local has_more = 0
  call.budget = {items = math.min(call.budget.items, MOST_ITEMS), bytes = MOST_BYTES}
  for _, step in ipairs(steps) do
    if not take_step(step) then has_more = 1 end
  end
  return {has_more, redis.call('HINCRBY', keys.meta, 'migrated_jobs', progress.jobs())}
end

function actions.receipts()
  return require('migrate.partitions').convert_receipts()
end

function actions.drop_originals()
  return require('migrate.partitions').drop_originals()
end

function actions.open()
  require('migrate.statistics').rename_hours()
  for _, name in ipairs(LEFTOVER_KEYS) do redis.call('UNLINK', keys[name]) end
  redis.call('HDEL', keys.meta, unpack(LEFTOVER_META))
  redis.call('HSET', keys.meta, 'format', request.to)
  return 1
end

return frame.run(function()
  frame.even_when_full()
  return actions[request.action]()
end)
