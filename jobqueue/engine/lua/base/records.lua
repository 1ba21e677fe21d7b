-- JSON records in hashes. A record is read, changed and written whole.

local call = require('base.call')
local keys = require('base.keys')

local SERIALS_PER_BLOCK = 10000

local records = {}

function records.read(key, field)
  local json = redis.call('HGET', key, field)
  return json and cjson.decode(json) or nil
end

function records.write(key, field, record)
  redis.call('HSET', key, field, cjson.encode(record))
end

-- Fourteen digits that sort after all those issued before, whatever the clock does.
function records.next_serial()
  local serials = call.memory.serials
  if not serials.block or serials.issued == SERIALS_PER_BLOCK - 1 then
    serials.block, serials.issued = redis.call('HINCRBY', keys.meta, 'serial', 1), 0
  end
  serials.issued = serials.issued + 1
  return string.format('%010d%04d', serials.block, serials.issued)
end

return records
