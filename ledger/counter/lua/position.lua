-- Replaces positions that are still as they were read. credit.go says what they are for, and
-- memory_credit.go is the same in Go. A position is "stamp JSON".
--
-- KEYS, for each: the position, the counter of its new window, and that of its old one.
-- ARGV: a new stamp, which is also the epoch of the counters that are created or sealed; then for each
--       "stamp seal used expiry old-expiry credit", with "?" for any used, and the new position.
-- Reply, for each: 1 if it was replaced, or 0.

local function holds(text, used)
  local live, base = match(text or 'i0 0 0', '^%S+ (%S+) (%S+)')
  return used == '?' or used == '0' and live + base < 0 or sum(live, base) == used
end

local reply = {}
for i = 1, #KEYS / 3 do
  local position, key, oldKey = KEYS[3 * i - 2], KEYS[3 * i - 1], KEYS[3 * i]
  local stamp, seals, used, expiry, oldExpiry, credit = match(ARGV[2 * i], '^(%S+) (%S+) (%S+) (%S+) (%S+)(.*)')
  local old = call('GET', oldKey)
  reply[i] = 0
  if match(call('GET', position) or '0', '^%S+') == stamp and holds(old, used) then
    if match(call('GET', key) or '', '^%S+ %S+ %S+ %S+ %S+ %S+ %S+ %S+( [^=]*%d)') ~= credit then
      recall(key)
    end
    if old and oldKey ~= key then
      create(oldKey, match(old, '^%S+ %S+ %S+ %S+ %S+ %S+ %S+ %S+') .. (match(old, ' =.*') or ''), oldExpiry)
    end
    local text = call('GET', key) or ('i0 0 0 0 ? 0 0 ' .. ARGV[1])
    if seals == 'true' then
      text = seal(key, text, ARGV[1])
    end
    local counts, version, epoch, rest = match(text, '^(%S+ %S+ %S+ %S+ %S+ %S+ )(%S+)( %S+)(.*)')
    local _, written = cutNote(rest, version)
    create(key, counts .. version .. epoch .. credit .. noteOf(version, written), expiry)
    create(position, ARGV[1] .. ' ' .. ARGV[2 * i + 1], expiry)
    reply[i] = 1
  end
end
return reply
