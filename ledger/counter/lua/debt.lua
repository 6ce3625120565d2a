-- What a window repays while its counter does not know. debt.go gives the rules, and memory_debt.go
-- is the same in Go. A debt is "start units", and a bucket's '#debts' is how far its debts are complete.

local function debtsThrough(key)
  local through = tonumber(call('GET', key) or 0)
  return through <= now and through or 0
end

-- startOf reads the start of a window as a counter's key writes it.
local function startOf(window)
  local digits, unit = match(window, '^(%w+)(.)')
  return tonumber(digits, 36) * (unit == ':' and 1000000 or 1)
end

local function inherited(key, c)
  local bucket, name = queueOf(key)
  local at = 2
  for _ = 1, 2 do -- Past the tenant, and then the limit.
    local length = match(string.sub(name, at), '^%d+')
    at = at + #length + 1 + length
  end
  local account = string.sub(name, 1, at - 1)
  local window, subject = match(string.sub(name, at), '^(%w+[:;]%w+[:;])(.*)')
  local through = debtsThrough(bucket .. '#debts')

  local function debt(start)
    if start > through or now >= start + $DEBT_LIFE then
      return nil
    end
    local from, units = match(call('GET', bucket .. 'd' .. account .. subject) or '-1 0', '^(%S+) (%S+)')
    from = tonumber(from)
    return from < start and 0 or from == start and tonumber(units) or nil
  end

  local start = startOf(window)
  local known = debt(start)
  if known or not c.previous or now >= start + $PREVIOUS_FOR then
    return known or c.assumed
  end
  local live, base, granted, repaid =
    match(call('GET', bucket .. account .. c.previous .. subject) or 'i0 0 0 0 ?', '^%S+ (%S+) (%S+) (%S+) (%S+)')
  if repaid == '?' then
    repaid = debt(startOf(c.previous)) or c.previousBorrowMax
  end
  return min(c.previousBorrowMax, max(0, live + base - max(0, c.previousQuota + granted - repaid)))
end
