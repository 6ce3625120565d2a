-- Raises, seals, trues up or restores counters that are still as they were read.
--
-- KEYS: the counters.
-- ARGV: the epoch for counters that are created, sealed or restored; then for each counter
--       "KIND epoch version change written total granted repaid watermark expiry token", where change is
--       Repair.WrittenChange, and written is "?" if the counter is not to know it. After that come the
--       string that was read and the one that it becomes, for a true up that Repair.routine has worked out, or "" and "".
-- Reply, for each: 1 if it went from the one to the other. Otherwise its base plus live before, and its new string, or "" if
--        nothing was done.

local function underProof(bucket, token)
  return match(call('GET', bucket .. 'm') or '', '^%S+ %d+ (.*)') == token
end

local function repair(key, existed, description)
  local kind, read, change, written, total, newGranted, newRepaid, watermark, last =
    match(description, '^(.) ([^ ]+ [^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) (.*)')
  local stage, since, live, base, granted, repaid, truedUp, version, epoch, credit =
    match(existed or 'i0 0 0 0 ? 0 0 0', '^(.)([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+)(.*)')
  local bucket, name = queueOf(key)
  local before, text = sum(base, live), ''

  if read ~= epoch .. ' ' .. version then
    -- Another repair came first.
  elseif kind == 's' then
    text = stage == 'a' and seal(key, existed, ARGV[1]) or ''
  elseif kind == 'r' or kind == 't' and (stage == 's' or stage == 'r') or kind == 'p' and underProof(bucket, match(last, ' (.*)')) then
    local moved = sum(base, change)
    if kind == 'r' then
      base, epoch = difference({total}, {moved}) > 0 and total or moved, existed and epoch or ARGV[1]
      stage, since = touch(key, stage, since, nowText)
    elseif kind == 't' then
      local again = stage == 'r' or newRepaid == '?'
      base, truedUp, stage = total, watermark, 'i'
      call('LREM', bucket .. 'p', '1', name)
      if again then
        stage, since = touch(key, stage, since, since)
      end
    else
      base, live, epoch, truedUp, stage = total, '0', ARGV[1], watermark, 'i'
      if newRepaid == '?' then
        stage, since = touch(key, stage, since, nowText)
      end
    end
    if base ~= moved then
      call('SET', rebasedKey(key), nowText, 'PXAT', millis(now + $LINGER))
    end
    local shrinks = change ~= '0' or granted ~= newGranted or repaid ~= newRepaid and (tonumber(newRepaid) or 0) > (tonumber(repaid) or 0)
    if shrinks or base + live > max(0, before + 0) then
      recall(key)
    end
    credit, version = cutNote(credit, version), format('%d', version + 1)
    text = stage .. since .. ' ' .. live .. ' ' .. base .. ' ' .. newGranted .. ' ' .. newRepaid .. ' ' .. truedUp .. ' ' .. version .. ' ' .. epoch
      .. credit .. noteOf(version, written)
  end

  if text ~= '' and existed then
    call('SET', key, text, 'KEEPTTL')
  elseif text ~= '' then
    create(key, text, match(last, '^%d+'))
  end
  return before, text
end

local reply, r = {}, 1
for i = 1, #KEYS do
  local key = KEYS[i]
  local existed = call('GET', key)
  if existed == ARGV[3 * i] then
    local bucket, name = queueOf(key)
    call('LREM', bucket .. 'p', '1', name)
    if sub(existed, 1, 1) == 'r' then
      enqueue(key)
    end
    call('SET', key, ARGV[3 * i + 1], 'KEEPTTL')
    reply[r], r = 1, r + 1
  else
    reply[r], reply[r + 1] = repair(key, existed, ARGV[3 * i - 1])
    r = r + 2
  end
end
return reply
