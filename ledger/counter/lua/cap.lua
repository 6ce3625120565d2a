-- A quota's cap, as State.result works it out in Go. A claim has the quota as its limit, and its
-- borrowing plus overage as beyond. Where overage has no max, beyond is the cap itself, negated.

-- creditOf returns the credit and the offset that a counter carries, or nothing if a claim's boundary
-- is later. It leaves out the grants that the claim does not know of. rest starts at the counter's base.
local function creditOf(rest, c)
  local since, expires, version, granted, credit, offset = match(rest, '^ %S+ %S+ %S+ %S+ %S+ %S+ (%S+) (%S+) (%S+) (%S+) (%S+) (%S+)')
  if not since or c and (now >= tonumber(expires) or c.since > tonumber(since) or c.version > tonumber(version)) then
    return nil
  end
  if c and c.granted ~= granted then
    credit = sum(credit, min(0, difference({c.granted}, {granted})))
  end
  return credit, offset
end

local function capOf(c, granted, repaid, credit)
  if c.beyond < 0 then
    return -c.beyond
  end
  return max(0, min($HIGHEST_CAP, max(0, c.limit + granted - repaid) + c.beyond) + credit)
end

-- exactRoom is the cap less what is used, for a count past 2^52. A claim has its numbers as text too, if they are that large.
local function exactRoom(c, live, base, granted, repaid, credit, offset)
  local limit, beyond = c.limitText or c.limit, c.beyondText or c.beyond
  if c.beyond < 0 then
    return difference({}, {beyond, live, base})
  elseif c.limit + granted - repaid <= 0 then
    return difference({beyond, credit, offset}, {live, base})
  end
  return difference({limit, granted, beyond, credit, offset}, {repaid, live, base})
end

