-- Raises, seals, trues up or restores counters that are still as they were read.
--
-- KEYS: the counters.
-- ARGV: the epoch for counters that are created, sealed or restored; then for each counter
--       "KIND epoch version change written total granted repaid watermark expiry token", where change is
--       Repair.WrittenChange, and written is "?" if the counter is not to know it.
-- Reply, for each: its base plus live before, and its new string, or "" if nothing was done.

local function underProof(bucket, token)
  return match(call('GET', bucket .. 'm') or '', '^%S+ %d+ (.*)') == token
end

local reply = {}
for i, key in ipairs(KEYS) do
  local kind, readEpoch, readVersion, change, written, total, newGranted, newRepaid, watermark, expiry, token =
    match(ARGV[i + 1], '^(.) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (.*)')
  local existed = call('GET', key)
  local stage, since, live, base, granted, repaid, truedUp, version, epoch, rest =
    match(existed or 'i0 0 0 0 ? 0 0 0', '^(.)(%d+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+)(.*)')
  local bucket, name = queueOf(key)
  local before, moved, text = sum(base, live), sum(base, change), ''

  if epoch == readEpoch and version == readVersion and (kind == 'r'
      or kind == 's' and stage == 'a'
      or kind == 't' and (stage == 's' or stage == 'r')
      or kind == 'p' and underProof(bucket, token)) then
    local shrinks = false
    if kind ~= 's' then
      shrinks = change ~= '0' or granted ~= newGranted or (tonumber(newRepaid) or 0) > (tonumber(repaid) or 0)
      granted, repaid = newGranted, newRepaid
    end
    if kind == 'r' then
      base, epoch = difference({total}, {moved}) > 0 and total or moved, existed and epoch or ARGV[1]
      stage, since = touch(key, stage, since, now)
    elseif kind == 's' then
      base, live, epoch = before, '0', ARGV[1]
      stage, since = seal(key, stage)
    elseif kind == 't' then
      local again = stage == 'r' or repaid == '?'
      base, truedUp, stage = total, watermark, 'i'
      call('LREM', bucket .. 'p', 1, name)
      if again then
        stage, since = touch(key, stage, since, tonumber(since))
      end
    else
      base, live, epoch, truedUp, stage = total, '0', ARGV[1], watermark, 'i'
      if repaid == '?' then
        stage, since = touch(key, stage, since, now)
      end
    end
    if kind ~= 's' and base ~= moved then
      call('SET', rebasedKey(key), format('%d', now), 'PXAT', millis(now + $LINGER))
    end
    if shrinks or base + live > max(0, tonumber(before)) then
      recall(key)
    end
    rest = string.gsub(rest, ' =.*', '') .. noteOf(version + 1, written)
    text = format('%s%s %s %s %s %s %s %d %s%s', stage, since, live, base, granted, repaid, truedUp, version + 1, epoch, rest)
    if existed then
      call('SET', key, text, 'KEEPTTL')
    else
      create(key, text, expiry)
    end
  end
  reply[2 * i - 1], reply[2 * i] = before, text
end
return reply
