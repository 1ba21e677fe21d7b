-- Claiming: which queues a holder's next jobs come from.
--
-- request  served   its queues; without it, every queue, the least recently served first
--          weights  queue -> weight; without it, `served` is in strict order
--          alone    it runs only suspects

local call = require('base.call')
local holding = require('holders.holding')
local keys = require('base.keys')
local ready = require('ready.ready')
local wakeups = require('base.wakeups')

local QUEUES_PER_CLAIM = 8
-- A paused queue is put this far behind the others, so that many of them hide none.
local PAUSED_SET_BACK = 3000

local claim = {}

-- The queues in an index that the holder serves, the next in turn first.
local function read_index(index)
  local served = call.request.served
  if not served then return redis.call('ZRANGE', index, '0', call.digits(QUEUES_PER_CLAIM)) end
  local found = {}
  for position, score in ipairs(redis.call('ZMSCORE', index, unpack(served))) do
    if score then found[#found + 1] = served[position] end
  end
  return found
end

-- When the queue was last served, with a plain job or from a line.
local function served_at(queue, offering)
  local of_list = tonumber(redis.call('ZSCORE', keys.active, queue)) or 0
  return math.max(of_list, tonumber(redis.call('ZSCORE', offering, queue)) or 0)
end

-- Adds the `offered` queues to those `found`, and puts them all in order.
local function merge(found, offered, offering)
  local ranks = {}
  for _, queue in ipairs(found) do ranks[queue] = 0 end
  for _, queue in ipairs(offered) do
    if not ranks[queue] then found[#found + 1] = queue end
  end
  if #found == 1 then return end
  for position, queue in ipairs(call.request.served or found) do
    ranks[queue] = call.request.served and position or served_at(queue, offering)
  end
  table.sort(found, function(a, b) return ranks[a] < ranks[b] end)
end

-- The queues that have work for this holder, in order. Also says whether any has lines on offer,
-- and whether paused queues may have hidden others.
function claim.queues_with_work(alone)
  local offering = alone and keys.offering_alone or keys.offering
  local found, offered = alone and {} or read_index(keys.active), read_index(offering)
  if offered[1] then merge(found, offered, offering) end
  if #found == 0 then return found end

  local is_crowded = not call.request.served and #found > QUEUES_PER_CLAIM
  local open, may_hide_more = {}, false
  for i, is_paused in ipairs(redis.call('SMISMEMBER', keys.paused, unpack(found))) do
    local queue = found[i]
    if is_paused == 0 then
      open[#open + 1] = queue
    elseif is_crowded and served_at(queue, offering) <= call.exact_now then
      redis.call('ZADD', keys.active, 'XX', call.now + PAUSED_SET_BACK, queue)
      redis.call('ZADD', offering, 'XX', call.now + PAUSED_SET_BACK, queue)
      may_hide_more = true
    end
  end
  return open, offered[1] ~= nil, may_hide_more
end

-- How many of the wanted jobs may come from queues[position], given the queues after it.
local function share_of(want, queues, position)
  local is_strict = call.request.served and not call.request.weights
  if is_strict or position == #queues then return want end
  local weights, total = call.request.weights or {}, 0
  for i = position, math.min(#queues, QUEUES_PER_CLAIM) do
    total = total + (weights[queues[i]] or 1)
  end
  return math.ceil(want * (weights[queues[position]] or 1) / total)
end

local function take_plain(queue, most, is_only_one)
  local ids, has_more = ready.pop(queue, most, is_only_one)
  holding.give(queue, ids)
  return #ids, has_more
end

-- Gives the holder up to `want` jobs, and returns whether work is left for it. Where some is, the
-- wake-up passes on to the next idle worker.
function claim.take(want)
  local has_saved_slot = call.request.saved_slot or call.saved_slot
  if has_saved_slot and want > 0 then want = want - require('guards.saving').renew() end
  local queues, has_offers, is_work_left = claim.queues_with_work(call.request.alone)
  local take = take_plain
  if has_offers then take = require('ready.sharing').take end
  for position, queue in ipairs(queues) do
    local has_more = true
    if want > 0 and position <= QUEUES_PER_CLAIM then
      local taken
      taken, has_more = take(queue, share_of(want, queues, position), #queues == 1)
      want = want - taken
    end
    if call.recall('passed_over') then has_more = true end
    if not call.request.alone then wakeups.set(queue, has_more) end
    is_work_left = is_work_left or has_more
  end
  if want == 0 and call.saved_slot then
    -- The holder keeps its last slot free, so it must not be woken for the work that it has left.
    for _, queue in ipairs(queues) do wakeups.set(queue, false) end
    return false
  end
  return is_work_left
end

return claim
