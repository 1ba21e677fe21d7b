-- JSON records in hashes. A record is read, changed and written whole, so it keeps the fields that
-- this release does not know.

local call = require('base.call')
local keys = require('base.keys')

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
  serials.of_call = serials.of_call or redis.call('HINCRBY', keys.meta, 'serial', 1)
  serials.issued = (serials.issued or 0) + 1
  return string.format('%010d%04d', serials.of_call, serials.issued % 10000)
end

return records
