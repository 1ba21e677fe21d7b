-- Gathers writes, so that many items for one key take one command.

local MOST_ARGUMENTS = 4000 -- Lua cannot unpack 8,000.

local batch = {}

-- Returns `add(command, key, item, value)`, where `value` is optional, and `send()`.
-- Commands go out in the order of their first use.
function batch.new()
  local in_order, by_key = {}, {}

  local function add(command, key, item, value)
    by_key[key] = by_key[key] or {}
    local arguments = by_key[key][command]
    if not arguments or #arguments > MOST_ARGUMENTS then
      arguments = {command, key}
      by_key[key][command], in_order[#in_order + 1] = arguments, arguments
    end
    local count = #arguments
    arguments[count + 1], arguments[count + 2] = item, value
  end

  local function send()
    for _, arguments in ipairs(in_order) do redis.call(unpack(arguments)) end
  end

  return add, send
end

return batch
