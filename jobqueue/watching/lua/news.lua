-- Telling the processes that watch a job or a workflow what happens to it.
--
-- 1. Each such process reads one stream, `inbox:NAME`, and deletes what it has read.
-- 2. scripts/watch.lua lists that name under `inboxes` in the record, for a limited time. A record
--    is read at every change anyway, so it costs nothing to find that nobody is watching.
-- 3. Whatever changes the job posts that change. `News` in watching/inbox.py has an item's fields.
--
-- Unlike a message of pub/sub, news waits for a reader that is reconnecting, and needs no channel
-- in an ACL.

local call = require('base.call')
local keys = require('base.keys')

local INBOX_LASTS = 300000
local MOST_UNREAD = 20000
local LARGEST_RESULT_POSTED = 8192
-- An inbox that has grown this large may have no reader. If it has one, that asks for the lines.
local MOST_UNREAD_WITH_LINES = 100

local news = {}

local function add(inbox, item, lines, result)
  local key = keys['inbox:' .. inbox]
  item.lines = lines and redis.call('XLEN', key) < MOST_UNREAD_WITH_LINES and lines or nil
  redis.call('XADD', key, 'MAXLEN', '~', MOST_UNREAD, '*', cjson.encode(item), result or '')
  call.expire(key, INBOX_LASTS)
end

-- For a job or a workflow that has `inboxes`. The caller saves it.
function news.post(subject, item, result)
  local lines = item.lines
  item.id, item.at, item.state = subject.id, call.exact_now, item.state or subject.state
  for inbox, wish in pairs(subject.inboxes) do
    item.has_lapsed = wish.until_time < call.now or nil
    if item.has_lapsed then subject.inboxes[inbox] = nil end
    if item.is_over or item.has_lapsed or wish.changes then add(inbox, item, lines, result) end
  end
  if not next(subject.inboxes) then subject.inboxes = nil end
end

-- The job's kept result, unless it is too large to pass through a script.
function news.small_result(id)
  local key = keys['result:' .. id]
  return redis.call('STRLEN', key) <= LARGEST_RESULT_POSTED and redis.call('GET', key)
end

-- `reason` is one of those of core/ending.lua.
function news.post_ending(job, reason)
  if reason == 'moved' then return news.post(job, {has_moved = true}) end
  local result = reason == 'succeeded' and news.small_result(job.id)
  news.post(job, {state = reason, is_over = true}, result)
end

function news.of_workflow(flow)
  local state = require('workflows.roster').state_of(flow)
  local ended = flow.succeeded + flow.failed + flow.cancelled
  return {
    state = state,
    is_over = state ~= 'waiting' and state ~= 'running',
    progress = cjson.encode({ended, flow.total}),
  }
end

return news
