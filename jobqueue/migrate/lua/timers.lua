-- 0.2.0's `alarms` join `timers`, where 0.1.0 had those of its guards and workflows already.

local keys = require('base.keys')

return function(name, due)
  redis.call('ZADD', keys.timers, 'LT', due, name)
end
