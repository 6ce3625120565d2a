-- Sets shares to what the shares topic says, and lowers them. The rules are those of memory_share.go.
--
-- KEYS: the counters; or markers, to note that their buckets were restored.
-- ARGV: the instant after which nothing is done; then for each counter
--       "KIND opening version share lowest fresh expiry limit a b", with a share of -1 for the
--       opening one; or for each marker the version. For a quota, a and b are what cap.lua
--       calls beyond, and the assumed repayment; otherwise they are the period and the burst.
--       A quota's ceiling may follow.
-- Reply, for each counter: whether it is current and proven, its share, the whole limit, what it
--       holds as used, and the bucket's units that it gave up.

if now > tonumber(ARGV[1]) then
  error('the shares arrived too late to be believed')
end

local function capAndUsed(key, c)
  if c.kind == 'q' then
    local live, rest, base, granted, repaid = match(call('GET', key) or 'i0 0 0 0 ?', '^%S+ (%S+)( (%S+) (%S+) (%S+).*)')
    if repaid == '?' then
      repaid = c.cap > 0 and inherited(key, {assumed = c.cap}) or 0
    end
    local credit, offset = creditOf(rest)
    local cap = capOf({limit = c.limit, beyond = c.period}, granted, repaid, credit or 0)
    if c.ceiling and c.ceiling < cap then
      return c.ceiling, max(0, live + base)
    end
    return cap, max(0, live + base - (offset or 0))
  elseif c.kind == 's' then
    return c.limit, call('ZCOUNT', key, format('(%d', now), '+inf')
  end
  local _, used = aged(c, call('GET', key))
  return c.limit, used
end

local function resize(key, old, new, fresh)
  local marks, used = aged(old, call('GET', key))
  local left, at = max(0, old.cap - used), now
  local kept = min(new.cap, left + fresh)
  if new.share < old.share and left > 0 then
    kept = floor(left * new.cap / old.cap)
  end
  if marks[1] and new.limit > 0 then
    at = now - floor(min($LONGEST_WAIT, max(0, now - marks[1]) * old.limit / new.limit))
  end
  used = new.cap - kept + max(0, used - old.cap)
  if used > 0 then
    call('SET', key, format('%d %d', at, used), 'PXAT', millis(at + drainTime(new, used)))
  else
    call('DEL', key)
  end
  return used, max(0, left - kept)
end

local reply = {}
for i, key in ipairs(KEYS) do
  local bucket = queueOf(key)
  local kind, opening, version, logged, lowest, fresh, expiry, limit, a, b, ceiling =
    match(ARGV[i + 1], '^(%a) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+) ?(%d*)')
  if not kind then
    call('SET', bucket .. 'g', format('%d', max(tonumber(call('GET', bucket .. 'g') or 0), tonumber(ARGV[i + 1]))))
  else
    opening, version, logged, lowest = tonumber(opening), tonumber(version), tonumber(logged), tonumber(lowest)
    local c = {kind = kind, limit = tonumber(limit), period = tonumber(a), cap = tonumber(b), ceiling = tonumber(ceiling)}
    local before, held, stored, place = shareOf(key, opening)
    local share, proven, freed = before, isProven(call('GET', bucket .. 'm')), 0
    local cap, used = capAndUsed(key, under(c, before))
    if kind ~= 'q' then
      cap = c.limit
    end
    if version >= held then
      share = logged < 0 and opening or logged
      if stored and version == held then
        share, fresh = min(share, before), 0
      end
      local least = 0
      if kind ~= 'b' and used > 0 then
        least = used >= cap and $WHOLE or ceil(used / cap * $WHOLE)
      end
      if proven then
        share = min(share, max(lowest, least))
      end
      if kind == 'b' and share ~= before then
        used, freed = resize(key, under(c, before), under(c, share), tonumber(fresh))
      end
      if logged >= 0 or share ~= opening then
        create(place, format('%d %d', version, share), expiry)
      elseif stored then
        call('SET', place, format('%d', version), 'PXAT', millis(now + $RETURNED_FOR))
      end
    end
    for _, number in ipairs({proven and version >= held and 1 or 0, share, cap, used, freed}) do
      reply[#reply + 1] = number
    end
  end
end
return reply
