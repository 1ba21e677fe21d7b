-- The steps of the migration, in order: one for each kind of data.
--
-- A step names a key of format 1, which is set aside as `old:KEY` at the start. `convert` gets one
-- of its fields with the value, or one member, and stores that as format 2 has it. The field is
-- then deleted. So what is left of the old keys is all that has to be remembered, and it does not
-- matter who makes the next call. If `convert` returns true, it gets the same field again. A step
-- can leave work for a later one in a key of that kind, as with `unlisted_members`.
--
-- The steps down to `guards` only rewrite. From there on every job is whole, so that a step may use
-- the engine to move one.

local guards = require('migrate.guards')
local jobs = require('migrate.jobs')
local queues = require('migrate.queues')
local schedules = require('migrate.schedules')
local statistics = require('migrate.statistics')
local workflows = require('migrate.workflows')

return {
  {set = 'queues', convert = queues.plain_jobs},
  {hash = 'lines', convert = queues.line},
  {hash = 'running', convert = queues.running_job},
  {sorted_set = 'alarms', convert = require('migrate.timers')},
  {hash = 'flows', convert = workflows.record},
  {hash = 'states', convert = jobs.record},
  {hash = 'unlisted_members', convert = workflows.list_member},
  {hash = 'overruns', convert = jobs.overrun},
  {hash = 'class_totals', convert = statistics.class_total},
  {hash = 'counts', convert = statistics.counter},
  {hash = 'history', convert = statistics.chart_step},
  {hash = 'notes', convert = require('migrate.notes')},
  {hash = 'guard_settings', convert = guards.settings},
  {hash = 'guards', convert = guards.record},
  {hash = 'ordering', convert = jobs.ordering_key},
  {set = 'guard_gates', convert = guards.empty_gate},
  {hash = 'timetable:code', convert = schedules.in_code},
  {hash = 'timetable:stored', convert = schedules.stored},
  {hash = 'schedules', convert = schedules.without_job},
}
