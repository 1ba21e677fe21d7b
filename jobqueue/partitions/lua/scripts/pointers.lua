-- Sets and reviews pointers; see partitions/pointers.py.
--
-- request  action    one of the functions below
--          here, to  the numbers of this partition and of the one that the caller proposes

local call = require('base.call')
local frame = require('base.frame')
local once = require('base.once')
local pointers = require('partitions.pointers')

local request = call.request
local actions = {}

-- Returns the partition that decides whether `name` is taken. The first proposal stands. A name
-- that was given before there were partitions is here, without a pointer.
function actions.choose_for_name()
  local number = pointers.get('names', request.name)
    or (once.recall(request.name, 1) and request.here)
    or request.to
  pointers.set('names', request.name, number)
  return number
end

-- Returns the partition for the job or workflow `ids[1]`, and points all the `ids` there. The first
-- proposal stands, unless this partition has stored its share under `receipt` already.
function actions.choose_for_ids()
  if request.receipt and once.recall(request.receipt, 1) then return request.here end
  local number = pointers.get('ids', request.ids[1]) or request.to
  if number == request.here then return number end
  for _, id in ipairs(request.ids) do pointers.set('ids', id, number) end
  return number
end

function actions.redirect_names()
  frame.even_when_full()
  for _, name in ipairs(request.names) do pointers.set('names', name, request.to) end
  return 1
end

function actions.take_due()
  frame.even_when_full()
  return pointers.take_due(request.kind)
end

function actions.review()
  frame.even_when_full()
  for _, name in ipairs(request.needed) do pointers.renew(request.kind, name) end
  for _, name in ipairs(request.unneeded) do pointers.remove(request.kind, name) end
  return 1
end

return frame.run(actions[request.action])
