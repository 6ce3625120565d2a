-- Gives back or settles.
--
-- KEYS: a ticket's key, or for a give back any key of the bucket; then a key for each change.
-- ARGV: "ticket's-expiry journaled", or "" for a give back; then for each change
--       "KIND units epoch-or-slot at limit period", and the opening share if it is split.
-- Reply: 0 if the ticket was settled before, or 1.

local expires, journaled = match(ARGV[1], '^(%S+) (%S+)')
if expires and not call('SET', KEYS[1], '', 'NX', 'PXAT', millis(max(tonumber(expires), now) + $LINGER)) then
  return 0
end

for i = 2, #KEYS do
  local key = KEYS[i]
  local kind, units, name, at, limit, period, opening = match(ARGV[i], '^(.) (%S+) (%S+) (%S+) (%S+) (%S+) ?(%S*)')
  units = tonumber(units)
  if kind == 's' then
    call('ZREM', key, name)
  elseif kind == 'q' then
    local stage, since, live, rest, base, epoch = match(call('GET', key) or '', '^(.)(%d+) (%S+)( (%S+) %S+ %S+ %S+ %S+ (%S+).*)')
    if epoch == name then
      stage, since = touch(key, stage, since, now)
      call('SET', key, stage .. since .. ' ' .. sum(live, max(units, -max(0, live + base))) .. rest, 'KEEPTTL')
    elseif stage and journaled and units > 0 and tonumber(journaled) > max(now - $LINGER, tonumber(call('GET', rebasedKey(key)) or 0)) then
      stage, since = touch(key, stage, since, now)
      call('SET', key, stage .. since .. ' ' .. live .. ' ' .. sum(base, units) .. string.sub(rest, #base + 2), 'KEEPTTL')
    else
      units = 0
    end
    if units > 0 then
      recall(key, live + base + units)
    end
  else
    local c = {kind = kind, limit = tonumber(limit), period = tonumber(period)}
    at = tonumber(at)
    if opening ~= '' then
      c.limit = unitsOf(shareOf(key, tonumber(opening)), c.limit)
    end
    if units > 0 or units < 0 and counts(c, at) then
      local marks, used = aged(c, call('GET', key))
      if changeRate(key, c, marks, used, units, at) > 0 then
        recall(key, used + units)
      end
    end
  end
end
return 1
