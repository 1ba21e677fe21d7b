-- Deletes failed jobs.
--
-- request  ids
--          before  optional: leave alone a job that has failed again since this time
-- reply    JSON {deleted}

local call = require('base.call')
local ending = require('core.ending')
local failures = require('core.failures')
local frame = require('base.frame')

return frame.once(function()
  frame.even_when_full()
  local failed = failures.load_all(call.request.ids, call.request.before)
  for _, job in ipairs(failed) do failures.remove(job) end
  ending.finish(failed, 'cancelled')
  return {deleted = #failed}
end)
