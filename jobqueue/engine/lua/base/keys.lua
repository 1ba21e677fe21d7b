-- The namespace's keys by name, as in `keys.jobs`. docs/format.md says what each holds.
--
-- A call declares one key: the bare prefix, under which nothing is ever stored. It routes the call
-- to the right Cluster node. And since a node refuses a call for a missing key while that key's
-- slot migrates, no script ever runs against half of a namespace.

local keys = {}

-- A name with a colon is one of many, and is not kept.
local function add_key(_, name)
  local key = keys.prefix .. name
  if not string.find(name, ':', 1, true) then keys[name] = key end
  return key
end

local function use_prefix(_, prefix)
  if rawget(keys, 'prefix') == prefix then return end
  for name in pairs(keys) do keys[name] = nil end
  keys.prefix = prefix
end

-- Each call begins with `keys(prefix)`.
return setmetatable(keys, {__index = add_key, __call = use_prefix})
