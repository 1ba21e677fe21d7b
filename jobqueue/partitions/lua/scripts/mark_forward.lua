-- Notes that a held job is about to be copied to another store. Whoever claims it from now on
-- finishes that move, and does not run it here.
--
-- request  holder, id
--          to  the number that picks the other store
-- reply    'marked', 'gone' if it is no longer this holder's, or 'cancelling' if it is to end here

local frame = require('base.frame')
local holding = require('core.holding')
local jobs = require('core.jobs')
local request = require('base.call').request

return frame.run(function()
  local job = holding.held({request.id})[1]
  if not job then return 'gone' end
  if job.cancelling then return 'cancelling' end
  frame.even_when_full() -- Forwarding may be the only way for a full node to gain room.
  job.forward_to = request.to
  jobs.save(job)
  return 'marked'
end)
