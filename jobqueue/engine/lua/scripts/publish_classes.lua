-- Stores the descriptions of a worker's job classes, for dispatch by name.
--
-- A worker calls this when it starts, and then every minute. Where two workers differ, as in a
-- rolling deploy, the one that started last wins for as long as it keeps calling. A description
-- outlives its workers, so that a fleet may scale to zero.
--
-- request  digests      name -> digest of its description
--          is_starting
--          sent         the names whose descriptions come as bodies
-- reply    the names whose descriptions Redis wants

local call = require('base.call')
local frame = require('base.frame')
local keys = require('base.keys')
local records = require('base.records')

local GIVE_WAY_AFTER = 150000
local FORGET_AFTER = 30 * 86400000

local request, now = call.request, call.now

-- Looks at one page at each call, and goes on from there at the next.
local function forget_unused()
  local cursor = redis.call('HGET', keys.meta, 'classes_cursor') or '0'
  local page = redis.call('HSCAN', keys.class_marks, cursor, 'COUNT', 100)
  redis.call('HSET', keys.meta, 'classes_cursor', page[1])
  for i = 1, #page[2], 2 do
    if now - cjson.decode(page[2][i + 1]).seen_at > FORGET_AFTER then
      redis.call('HDEL', keys.class_marks, page[2][i])
      redis.call('HDEL', keys.classes, page[2][i])
    end
  end
end

return frame.run(function()
  frame.even_when_full()
  for i, name in ipairs(request.sent) do
    redis.call('HSET', keys.classes, name, call.arguments[i + 1])
    records.write(keys.class_marks, name, {digest = request.digests[name], seen_at = now})
  end
  local wanted = {}
  for name, digest in pairs(request.digests) do
    local mark = records.read(keys.class_marks, name)
    if mark and mark.digest == digest then
      mark.seen_at = now
      records.write(keys.class_marks, name, mark)
    elseif not mark or request.is_starting or now - mark.seen_at > GIVE_WAY_AFTER then
      wanted[#wanted + 1] = name
    end
  end
  forget_unused()
  return wanted
end)
