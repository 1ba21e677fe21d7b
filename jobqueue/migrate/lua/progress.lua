-- Counts the jobs that have been put in their new places, for the progress bar.

local call = require('base.call')

local progress = {}

function progress.count_job()
  call.memory.progress.jobs = progress.jobs() + 1
end

-- In this call.
function progress.jobs()
  return call.memory.progress.jobs or 0
end

return progress
