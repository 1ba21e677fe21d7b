-- Replaces the stored format, unless someone else has done so first.
--
-- request  expected, new
-- reply    1 if the format is now `new`, else 0

local frame = require('base.frame')
local keys = require('base.keys')
local request = require('base.call').request

local stored = redis.call('HGET', keys.meta, 'format') or frame.FORMAT
if stored ~= request.expected and stored ~= request.new then return 0 end
frame.even_when_full()
redis.call('HSET', keys.meta, 'format', request.new)
return 1
