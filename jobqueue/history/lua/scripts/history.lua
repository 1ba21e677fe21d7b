-- Reads history, or makes it give way. `request.action` names one of the functions below.

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local segments = require('history.segments')
local trimming = require('history.trimming')

local request, budget = call.request, call.budget
local actions = {}

-- Each segment as {number, succeeded, cancelled}, the newest first.
function actions.list()
  local rows = {}
  for segment in segments.each() do
    rows[#rows + 1] = {segment.number, segment.succeeded, segment.cancelled}
  end
  return rows
end

-- When the oldest segment was opened or 0, whether any has gone before it, and whether history is
-- at its size.
function actions.reach()
  local oldest = {opened_at = 0, number = 0}
  for segment in segments.each() do oldest = segment end
  local is_full = trimming.is_full()
  if is_full and oldest.opened_at == 0 then return {call.now, 1, 1} end
  return {oldest.opened_at, oldest.number > 0 and 1 or 0, is_full and 1 or 0}
end

-- The entries of the segment `request.number`, which may have been closed since it was listed.
function actions.read()
  local open = tonumber(redis.call('HGET', keys.meta, 'segments')) or 0
  local segment = {number = request.number, is_open = request.number == open}
  return redis.call('GET', segments.key(segment, '')) or ''
end

-- Looks for `request.id` in the segments numbered below `request.below`. Returns {number, outcome},
-- or {number} where its budget ran out, or {} if the job is in none.
function actions.find()
  for segment in segments.each() do
    if segment.number < (request.below or math.huge) then
      for _, outcome in ipairs({'succeeded', 'cancelled'}) do
        local key = segments.key(segment, ':' .. outcome)
        local ids = segment[outcome] > 0 and redis.call('GET', key) or ''
        if string.find(ids, request.id, 1, true) then return {segment.number, outcome} end
        budget.bytes = budget.bytes - #ids
      end
      if budget.bytes <= 0 then return {segment.number} end
    end
  end
  return {}
end

function actions.drop_oldest()
  frame.even_when_full()
  return trimming.drop_oldest() and 1 or 0
end

return frame.run(actions[request.action])
