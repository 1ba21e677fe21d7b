-- Claiming from a queue that has lines as well as plain jobs.
--
-- The highest priority goes first. Within a priority, each slot goes to the line with the fewest
-- running jobs, so slow jobs buy no larger share. Plain jobs have priority 0, and get half of
-- the starts at that priority.

local call = require('base.call')
local holding = require('holders.holding')
local keys = require('base.keys')
local lines = require('ready.lines')
local ready = require('ready.ready')
local visits = require('base.visits')

local sharing = {}

-- The offered lines that have the highest priority, the least busy first.
local function next_lines(queue, most)
  local offered = lines.offered(queue, call.request.alone, most)
  while offered[1] and offered[#offered].priority < offered[1].priority do table.remove(offered) end
  return offered
end

-- The number of running jobs up to which `want` more slots can bring the least busy lines.
local function even_level(group, want)
  local total = want
  for count, line in ipairs(group) do
    total = total + line.running
    local following = group[count + 1]
    if not following or total / count <= following.running then return math.ceil(total / count) end
  end
end

-- Returns how many slots it has filled.
local function take_from_lines(queue, group, want)
  local level, claimed, filled = even_level(group, want), {}, 0
  for _, line in ipairs(group) do
    local share = math.min(level - line.running, want - filled)
    if share <= 0 or call.budget.bytes <= 0 then break end
    local take = line.guards and require('guards.claiming').take or lines.pop
    local ids, slots = take(line, share)
    for _, id in ipairs(ids) do claimed[#claimed + 1] = id end
    filled = filled + (slots or #ids)
  end
  holding.give(queue, claimed)
  local _, index = lines.offers_of(queue, call.request.alone)
  redis.call('ZADD', index, 'XX', call.exact_now, queue)
  visits.run()
  return filled
end

-- The lines' half of `want`. An odd slot goes to whichever side has waited longer for one.
local function half_of(want, queue)
  local lines_served_at = tonumber(redis.call('ZSCORE', keys.offering, queue)) or 0
  local plain_served_at = tonumber(redis.call('ZSCORE', keys.active, queue)) or 0
  if lines_served_at <= plain_served_at then return math.ceil(want / 2) end
  return math.floor(want / 2)
end

-- Gives the holder up to `most` jobs. Returns how many slots it filled, and whether there is more.
function sharing.take(queue, most)
  local want = most
  local has_plain = not call.request.alone and redis.call('ZSCORE', keys.active, queue) ~= false
  local group = next_lines(queue, math.max(1, want))
  while want > 0 and (group[1] or has_plain) do
    local priority = group[1] and group[1].priority or -1
    local for_lines = want
    if has_plain and priority == 0 then for_lines = half_of(want, queue) end
    if has_plain and priority < 0 then for_lines = 0 end
    local for_plain = want - for_lines
    if for_lines > 0 then want = want - take_from_lines(queue, group, for_lines) end
    if for_plain > 0 then
      local ids
      ids, has_plain = ready.pop(queue, for_plain)
      holding.give(queue, ids)
      want = want - #ids
    end
    group = next_lines(queue, math.max(1, want))
    call.budget.items = call.budget.items - 1
    if not call.has_budget() then break end
  end
  return most - want, group[1] ~= nil or has_plain
end

return sharing
