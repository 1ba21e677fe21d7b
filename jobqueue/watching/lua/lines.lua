-- The lines that a job logs. They are numbered from 1 through all its runs, and the last ones are
-- kept among its notes, each as `line:NUMBER`. The note `lines` says which those are.

local notes = require('core.notes')
local records = require('base.records')

-- watching/lines.py has the same bounds. A line begins with its time, which does not count.
local MOST_LINES, MOST_BYTES, TIME_DIGITS = 1000, 256 * 1024, 13

local lines = {}

local function field_of(number)
  return string.format('line:%d', number)
end

local function kept_in(key)
  return records.read(key, 'lines') or {first = 1, last = 0, bytes = 0}
end

-- Returns the number of the last.
function lines.add(job, added)
  local key, fields = notes.key_of(job.id), {}
  local kept = kept_in(key)
  for i, line in ipairs(added) do
    kept.last, kept.bytes = kept.last + 1, kept.bytes + #line - TIME_DIGITS
    fields[2 * i - 1], fields[2 * i] = field_of(kept.last), line
  end
  redis.call('HSET', key, unpack(fields))
  local dropped = {}
  while kept.last - kept.first >= MOST_LINES or kept.bytes > MOST_BYTES do
    dropped[#dropped + 1], kept.first = field_of(kept.first), kept.first + 1
    kept.bytes = kept.bytes + TIME_DIGITS - redis.call('HSTRLEN', key, dropped[#dropped])
  end
  if dropped[1] then redis.call('HDEL', key, unpack(dropped)) end
  records.write(key, 'lines', kept)
  return kept.last
end

-- The kept lines after that number, or nil if there are none; and the number of the last.
function lines.after(id, number)
  local key, fields = notes.key_of(id), {}
  local kept = kept_in(key)
  for each = math.max(kept.first, number + 1), kept.last do fields[#fields + 1] = field_of(each) end
  return fields[1] and redis.call('HMGET', key, unpack(fields)), kept.last
end

return lines
