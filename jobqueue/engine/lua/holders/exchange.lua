-- The steps of an exchange. scripts/exchange.lua has its request and its reply.

local call = require('base.call')
local claim = require('ready.claim')
local frame = require('base.frame')
local keys = require('base.keys')
local reports = require('holders.reports')
local timers = require('holders.timers')
local visits = require('base.visits')

local TIMERS_NOT_CHECKED, NO_TIMER = -1, 0

local exchange = {}

-- A list that is empty stays out of the reply.
local function add_rare(name, list)
  if list and list[1] then call.memory.rare[name] = list end
end

local function rare_json()
  local rare = call.recall('rare')
  return rare and cjson.encode(rare) or ''
end

-- Acts on the timers that are due. Returns when the next one is, as far as that is known by now.
local function run_timers()
  local next_due = timers.next_due()
  if next_due <= call.now then timers.run_due() end
  return next_due
end

-- When this holder should next call, even if it has nothing to report. `next_due` is what
-- `run_timers` has returned, if it was called.
local function time_to_call(request, next_due)
  local probe_due = math.huge
  if request.probes then
    local probes
    probes, probe_due = require('guards.kinds.probes').hand_out(request.probes)
    add_rare('probes', probes)
  end
  if not next_due or next_due <= call.now or call.timers_changed then
    next_due = timers.next_due()
  end
  if next_due < math.huge then next_due = timers.call_at(request.holder, next_due) end
  next_due = math.min(next_due, probe_due)
  if next_due == math.huge then return NO_TIMER end
  return next_due
end

-- Returns whether work is left, and when to call for a timer.
local function claim_jobs(request)
  local next_due
  if call.now >= request.check_timers_at then next_due = run_timers() end
  visits.run()
  local is_work_left = claim.take(request.want)
  local found_nothing = not is_work_left and not call.recall('given')
  if found_nothing and not next_due then
    -- The holder is about to wait, so it looks at the timers after all.
    next_due = run_timers()
    visits.run()
    if next_due <= call.now then is_work_left = claim.take(request.want) end
  end
  visits.run()
  if not (next_due or call.timers_changed) then return is_work_left, TIMERS_NOT_CHECKED end
  return is_work_left, time_to_call(request, next_due)
end

function exchange.run()
  local request = call.request
  local receipt_key = keys.receipt .. ':' .. request.holder
  -- GETEX counts as a write that frees memory, so the script goes on even when Redis is full.
  local receipt = redis.call('GETEX', receipt_key)
  if receipt == 'revoked' then return frame.reject('REVOKED', 'the lease has been taken away') end
  local last_call = tonumber(receipt) or 0

  if request.history and call.now >= request.history.tidy_at then
    require('history.trimming').tidy()
  end
  if request.notes then
    local is_repeat = request.call <= last_call
    add_rare('refused_notes', require('holders.noting').write(request.notes, is_repeat))
    add_rare('watched', call.recall('watched'))
  end
  if request.call > last_call then
    if not receipt then
      redis.call('ZADD', keys.leases, call.now + request.lease, request.holder)
    end
    redis.call('SET', receipt_key, call.digits(request.call))
    reports.record(request)
  else
    -- A write, so that a WAIT after this call covers the first one too.
    redis.call('SET', receipt_key, receipt)
  end
  if request.call > last_call + 1 then
    require('holders.overruns').stopped_all_but(request.overrunning or {})
  end
  if request.call ~= last_call + 1 then
    call.memory.rare.out_of_step = {last_call = last_call}
    return {call.now, 1, {}, TIMERS_NOT_CHECKED, rare_json()}
  end

  local is_work_left, call_at = claim_jobs(request)
  if call.saved_slot then call.memory.rare.saved_slot = call.saved_slot end
  if call.has_large_bodies then call.memory.rare.has_large_bodies = true end
  if request.lists_cancelling then
    add_rare('cancelling', redis.call('SMEMBERS', keys.cancelling))
  end
  add_rare('admitted', call.recall('admitted'))
  add_rare('events', call.recall('events'))
  add_rare('bodiless', call.recall('bodiless'))
  return {call.now, is_work_left and 1 or 0, call.memory.given, call_at, rare_json()}
end

return exchange
