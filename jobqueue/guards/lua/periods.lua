-- Keeps an operator's limit in force when a deploy changes its rate limit's period.
--
-- The period ends a rate limit's id, as in `rate:llm per 60s`, so the new code has another guard.
-- What is published for that has `formerly`, the endings of those that it has replaced, and
-- guards.lua looks for limits under these too.

local periods = {}

local function split(template)
  return string.match(template, '^(rate:.*)( per (%S+)s)$')
end

-- Of the `added` templates of the same name, the one with the nearest period.
local function successor_of(template, added)
  local name, _, seconds = split(template)
  local nearest, least = nil, math.huge
  for _, other in ipairs(name and added or {}) do
    local other_name, _, other_seconds = split(other)
    local distance = other_name == name and math.abs(math.log(other_seconds / seconds))
    if distance and distance < least then nearest, least = other, distance end
  end
  return nearest
end

-- Gives the `declared` guards their `formerly`. `before` has what was published for the app's
-- templates until now. Both are by template.
function periods.hand_down(before, declared)
  local added = {}
  for template in pairs(declared) do
    if not before[template] then added[#added + 1] = template end
  end
  table.sort(added)
  for template, published in pairs(before) do
    local heir = declared[template] or declared[successor_of(template, added)]
    local name, own_ending = split(template)
    local endings = name and heir and {own_ending, unpack(published.formerly or {})} or {}
    for _, ending in ipairs(endings) do
      -- A period that the code has keeps its limit for itself.
      if not declared[name .. ending] then
        heir.formerly = heir.formerly or {}
        table.insert(heir.formerly, ending)
      end
    end
  end
end

return periods
