-- Leases that last. lease.go gives the rules, and is the same in Go. An account that has some has a note
-- beside its counter, "level until". The level is -1 for a while after a recall.

local function leaseNote(key)
  local bucket, name = queueOf(key)
  local place = bucket .. 'l' .. name
  local note = call('GET', place)
  if not note then
    return place
  end
  local level, ends = match(note, '^([^ ]+) (.*)')
  return place, level + 0, ends + 0
end

-- recall ends an account's lasting leases, if it has any. Given its usage, it does so only past their level.
local function recall(key, used)
  local place, level = leaseNote(key)
  if level and level >= 0 and not (used and used <= level) then
    local recalls = match(writesKey, '^.-}') .. '#recalls'
    call('SET', place, '-1 0', 'PXAT', millis(now + $RECALL_PAUSE))
    call('ZREMRANGEBYSCORE', recalls, '-inf', format('%d', now - $RECALL_LIFE))
    call('ZADD', recalls, format('%d', now), key)
    call('PEXPIREAT', recalls, millis(now + $RECALL_LIFE))
  end
end

-- makeLasting notes a lease and returns its end, or nil if it cannot last. used and room are as they are with
-- the lease. since is that of a quota's counter, and nil for a rate.
local function makeLasting(key, used, room, since, sealEvery)
  local life = $LONGEST_LEASE
  if since then
    life = min(life, sealEvery - $RETURN_TIME - max(0, now - since) % (sealEvery + $SEAL_DELAY))
  end
  if life <= $GRANT_LIFE then
    return nil
  end
  local place, level, ends = leaseNote(key)
  if level and level < 0 then
    return nil
  end
  level, ends = min(level or math.huge, used + floor(room / 2)), max(ends or 0, now + life)
  call('SET', place, format('%.0f %d', level, ends), 'PXAT', millis(ends))
  return now + life
end
