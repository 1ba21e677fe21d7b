-- Empties one page of a store that is out of use. It keeps `meta`, and whatever expires by itself.
-- A store that has jobs is left as it is.
--
-- request  cursor  '0' at first, then as last returned
-- reply    the next cursor, or '0' at the end

local frame = require('base.frame')
local keys = require('base.keys')
local request = require('base.call').request

local PAGE = 1000
local NEVER_EXPIRES = -1

return frame.run(function()
  if redis.call('EXISTS', keys.jobs) == 1 then return '0' end
  frame.even_when_full()
  local page = redis.call('SCAN', request.cursor, 'MATCH', keys.prefix .. '*', 'COUNT', PAGE)
  for _, key in ipairs(page[2]) do
    if key ~= keys.meta and redis.call('PTTL', key) == NEVER_EXPIRES then
      redis.call('UNLINK', key)
    end
  end
  return page[1]
end)
