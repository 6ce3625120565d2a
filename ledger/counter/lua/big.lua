-- Money can pass 2^53, beyond which Lua's numbers skip integers. So a count is kept as text, and is
-- added up in two parts where it is that large: its last nine digits, and the rest.

local function parts(added, subtracted)
  local high, low = 0, 0
  for sign, counts in pairs({[1] = added, [-1] = subtracted}) do
    for _, count in ipairs(counts) do
      local minus, digits = match(type(count) == 'number' and format('%d', count) or count, '^(%-?)(%d+)')
      local times = minus == '' and sign or -sign
      high, low = high + times * (tonumber(string.sub(digits, 1, -10)) or 0), low + times * tonumber(string.sub(digits, -9))
    end
  end
  return high, low
end

-- difference subtracts one list of counts from another. It is exact whenever its result is below 2^53.
local function difference(added, subtracted)
  local high, low = parts(added, subtracted)
  return high * 1e9 + low
end

-- sum returns the text of two counts' exact sum, or of the highest cap if that is less. If b is text, a must be.
local function sum(a, b)
  if b == '0' then
    return a
  end
  local x, y = a + 0, b + 0
  if x <= $UNBOUNDED and x >= -$UNBOUNDED and y <= $UNBOUNDED and y >= -$UNBOUNDED then
    return format('%d', x + y)
  end
  local high, low = parts({a, b}, {})
  local near = high * 1e9 + low
  if max(near, -near) <= $UNBOUNDED then
    return format('%d', near)
  end
  local sign = near < 0 and -1 or 1
  high, low = sign * high + floor(sign * low / 1e9), sign * low % 1e9
  if high * 1e9 >= $HIGHEST_CAP then
    high, low = $HIGHEST_CAP / 1e9, 0
  end
  return format('%d%09d', sign * high, low)
end

