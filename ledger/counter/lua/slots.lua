-- An account's slots are a sorted set of their names, each scored by its expiry.

-- held returns the first expiry among the slots that are held, and their number. It drops those that have expired.
local function held(key)
  local count = call('ZCARD', key)
  if count == 0 then
    return false, 0
  end
  local first = call('ZRANGE', key, '0', '0', 'WITHSCORES')[2] + 0
  if first <= now then
    call('ZREMRANGEBYSCORE', key, '-inf', nowText)
    return held(key)
  end
  return first, count
end

-- hold takes a claim's slot, unless units is 0. It is given what held returned, and returns that as it then is, as a rate's mark.
local function hold(key, c, first, count, units)
  if units > 0 then
    local ends = now + c.period
    local score = format('%d', ends)
    local added = call('ZADD', key, score, c.slot)
    if count == 0 or call('ZCOUNT', key, '(' .. score, '+inf') == 0 then
      call('PEXPIREAT', key, millis(ends))
    end
    if added == 1 then
      first, count = min(first or ends, ends), count + 1
    else
      first, count = held(key)
    end
  end
  return first and format('%d %d', first, count)
end
