-- Reads how a job or a workflow stands. Unless it is over, an inbox gets news of it from now on.
--
-- request  id
--          inbox, lasts  its name, if any, and for how many milliseconds it wants the news
--          after         the number of the last line that the caller has. Without it, the caller
--                        wants neither lines nor changes, and only waits for the end.
-- reply    {news, result} as in an inbox, or nothing if neither it nor a small result is stored

local call = require('base.call')
local frame = require('base.frame')
local jobs = require('core.jobs')
local keys = require('base.keys')
local news = require('watching.news')
local records = require('base.records')

local request = call.request

local function describe(job)
  -- With a timer, a failed job will be redriven.
  local item = {state = job.state, is_over = job.state == 'failed' and not job.timer}
  if request.after and job.has_run then
    item.lines, item.last_line = require('watching.lines').after(job.id, request.after)
    item.progress = redis.call('HGET', require('core.notes').key_of(job.id), 'progress') or nil
  end
  return item
end

local function add_inbox(subject)
  local inboxes = {}
  for name, wish in pairs(subject.inboxes or {}) do
    if wish.until_time + request.lasts > call.now then inboxes[name] = wish end
  end
  local wants_changes = request.after ~= nil or (inboxes[request.inbox] or {}).changes
  inboxes[request.inbox] = {until_time = call.now + request.lasts, changes = wants_changes}
  subject.inboxes = inboxes
end

return frame.run(function()
  local job = jobs.find(request.id)
  local flow = not job and records.read(keys.flows, request.id)
  local result = not (job or flow) and news.small_result(request.id)
  if result then return {cjson.encode({state = 'succeeded', is_over = true}), result} end
  if not (job or flow) then return nil end

  local item = job and describe(job) or news.of_workflow(flow)
  if request.inbox and not item.is_over then
    frame.even_when_full()
    add_inbox(job or flow)
    if job then jobs.save(job) else records.write(keys.flows, flow.id, flow) end
  end
  item.at = call.exact_now
  return {cjson.encode(item), ''}
end)
