-- Runs any number of give backs and settlements.
--
-- KEYS, for each: a settlement's ticket, and a key for each change.
-- ARGV: as for take.lua. changeRequest in redis_change.go writes a member of the list.
-- Reply: now; then for each 0 if its ticket was settled before, or 1.

local function changeQuota(key, ch, journaled)
  local stage, since, live, base, rest, epoch =
    match(call('GET', key) or '', '^(.)([^ ]+) ([^ ]+) ([^ ]+)( [^ ]+ [^ ]+ [^ ]+ [^ ]+ ([^ ]+).*)')
  if not stage then
    return
  end
  local used, units = live + base, ch.units
  if epoch == ch.epoch then
    live = sum(live, max(units, -max(0, used)))
  elseif journaled and units > 0 and journaled > max(now - $LINGER, tonumber(call('GET', rebasedKey(key)) or 0)) then
    base = sum(base, units)
  else
    return
  end
  stage, since = touch(key, stage, since, nowText)
  call('SET', key, stage .. since .. ' ' .. live .. ' ' .. base .. rest, 'KEEPTTL')
  if units > 0 then
    recall(key, used + units)
  end
end

local function change(key, ch, journaled)
  local units = ch.units
  if ch.kind == 's' then
    call('ZREM', key, ch.slot)
  elseif ch.kind == 'q' then
    changeQuota(key, ch, journaled)
  elseif units > 0 or units < 0 and counts(ch, ch.at) then
    local c = ch.opening and {kind = ch.kind, limit = unitsOf(shareOf(key, ch.opening), ch.limit), period = ch.period} or ch
    local text = call('GET', key)
    local marks, used = aged(c, text)
    if (units > 0 or text) and changeRate(key, c, marks, used, units, ch.at) > 0 then
      recall(key, used + units)
    end
  end
end

local list, reply, k = cjson.decode(ARGV[2]), {now}, 0
for n = 1, #list do
  local member, first = list[list[n]] or list[n], true
  if member.expires then
    k = k + 1
    first = call('SET', KEYS[k], '', 'NX', 'PXAT', millis(max(member.expires, now) + $LINGER))
  end
  for i = 1, first and #member.changes or 0 do
    change(KEYS[k + i], member.changes[i], member.journaled)
  end
  reply[n + 1], k = first and 1 or 0, k + #member.changes
end
return reply
