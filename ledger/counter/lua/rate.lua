-- A rate is one string of marks, oldest first: "at units at units ...". The rules are those of rate.go.
-- A claim is a table with kind, limit and period.

local function drainTime(c, units)
  if c.limit == 0 then
    return c.period
  end
  return min(ceil(units * c.period / c.limit), $LONGEST_WAIT)
end

local function counts(c, at)
  if c.kind == 'f' then
    return at >= now - now % c.period
  end
  return c.kind == 'b' or at > now - c.period
end

local noMarks = {}

-- aged returns the marks that still count, as a flat list, and their units.
local function aged(c, text)
  if not text then
    return noMarks, 0
  end
  if c.kind == 'b' then
    local at, units = match(text, '^([^ ]+) ([^ ]+)')
    at, units = at + 0, units + 0
    local drained = floor(max(0, now - at) * c.limit / c.period)
    if drained >= units or at - now > $MAX_SKEW then
      return noMarks, 0
    elseif drained > 0 then
      at, units = at + drainTime(c, drained), units - drained
    end
    return {at, units}, units
  end
  local marks, n, used = {}, 0, 0
  for at, units in string.gmatch(text, '(%d+) (%d+)') do
    at, units = at + 0, units + 0
    if counts(c, at) and at - now <= $MAX_SKEW then
      marks[n + 1], marks[n + 2], n, used = at, units, n + 2, used + units
    end
  end
  return marks, used
end

local function encode(marks)
  if #marks == 2 then
    return format('%d %d', marks[1], marks[2])
  end
  local parts = {}
  for i = 1, #marks, 2 do
    parts[#parts + 1] = format('%d %d', marks[i], marks[i + 1])
  end
  return table.concat(parts, ' ')
end

-- changeRate charges units now, or refunds units that were taken at an instant. It returns the
-- change that it made and the new string.
local function changeRate(key, c, marks, used, units, at)
  local n, last = #marks, c.onWhole
  if n == 0 and last and last.units == units then
    -- The claim has just charged as much to another tenant's rate that was whole, so the result is the same.
    call('SET', key, last.text, 'PXAT', last.expiry)
    return units, last.text
  elseif units > 0 then
    local added = min(units, $UNBOUNDED - used)
    if n == 0 then
      marks = {now, added}
    elseif c.kind == 'w' and marks[n - 1] < now - now % max(1, floor(c.period / $SLIDING_SLICES)) then
      marks[n + 1], marks[n + 2] = now, added
    else
      marks[n] = marks[n] + added
      if c.kind ~= 'b' then
        marks[n - 1] = max(marks[n - 1], now)
      end
    end
  else
    local from, left, kept = 2, -units, {}
    while from < n and marks[from - 1] < at do
      from = from + 2
    end
    for i = min(from, n), 2, -2 do
      local part = min(left, marks[i])
      marks[i], left = marks[i] - part, left - part
    end
    for i = 2, n, 2 do
      if marks[i] > 0 then
        kept[#kept + 1] = marks[i - 1]
        kept[#kept + 1] = marks[i]
      end
    end
    marks, units = kept, units + left
    if #marks == 0 then
      call('DEL', key)
      return units, false
    end
  end
  local whole
  if c.kind == 'b' then
    whole = marks[1] + drainTime(c, marks[2])
  elseif c.kind == 'f' then
    whole = now - now % c.period + c.period
  else
    whole = marks[#marks - 1] + c.period
  end
  local text, expiry = encode(marks), millis(whole)
  call('SET', key, text, 'PXAT', expiry)
  if n == 0 then
    c.onWhole = {units = units, text = text, expiry = expiry}
  end
  return units, text
end
