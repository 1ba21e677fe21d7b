-- Jobs' notes, which were all in one hash, as `ID:NAME`.
--
-- `ID:steps` listed the names of a job's steps, and `ID:step:N` had the result of the Nth. That
-- list may come up before its results do, so it is kept in `old:step_names`.

local call = require('base.call')
local keys = require('base.keys')
local notes = require('core.notes')
local records = require('base.records')

local function step_names(id)
  local names = call.memory.step_names
  if not names[id] then
    names[id] = records.read(keys['old:step_names'], id)
      or records.read(keys['old:notes'], id .. ':steps') or {}
    call.budget.items = call.budget.items - #names[id] / 100
  end
  return names[id]
end

local function move_step(id, number, result)
  local name, at = step_names(id)[number], string.format('%d %d', number, call.now)
  if name then redis.call('HSET', notes.key_of(id), 'step:' .. name, result, 'at:' .. name, at) end
end

-- A job that is gone may still have a hook job that needs its notes.
local function is_needed(id)
  return redis.call('HEXISTS', keys.records, id) == 1
    or redis.call('HEXISTS', notes.key_of(id), 'hooks') == 1
end

return function(field, value)
  local id, name = string.match(field, '^([^:]*):(.*)')
  if name == 'hooks' or not is_needed(id) then return end
  local step = tonumber(string.match(name, '^step:(%d+)') or '')
  if step then
    move_step(id, step, value)
  elseif name == 'steps' then
    redis.call('HSET', keys['old:step_names'], id, value)
  else
    redis.call('HSET', notes.key_of(id), name, value)
  end
end
