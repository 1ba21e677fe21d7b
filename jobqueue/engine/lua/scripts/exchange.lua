-- A worker's one call: it settles the jobs that it has finished, and claims the next.
--
-- request  holder, call  who asks, and the number of this call; a repeat settles nothing
--          lease         milliseconds, for a holder that Redis does not know yet
--          notes         each {id, kind, ...}, whose value is an argument; see holders/noting.lua
--          succeeded     ids
--          outcomes      each {id, action, ...}, for that function of holders/settle.lua
--          stopped       ids of runs that had gone on after their timeout
--          overrunning   ids of those that still do
--          asking        each {ids, guards, ...}; see guards/asking.lua
--          probes        the templates of the breakers whose probe functions it can call
--          probed        breaker -> whether its service is up
--          statistics    each {queue, class, counts}; see history/lua/statistics.lua
--          history, packed  its bounds, and the jobs that end; see history/entries.lua
--          lists_cancelling  the holder wants to know which running jobs are to be stopped
--          want          how many jobs to claim; see ready/claim.lua for where from
--          check_timers_at  until then, it looks at the timers only if it has no job to give
-- reply    {now, work left, claims, when to call for a timer, the rare parts as JSON}
--
-- A holder is out of step if a reply was lost or Redis was rolled back. It then claims nothing, and
-- compares what it has with what Redis thinks it has.

local exchange = require('holders.exchange')
local frame = require('base.frame')

return frame.run(exchange.run)
