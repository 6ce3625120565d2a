-- Renews streams, or lists them.
--
-- KEYS: the registry's birth ("id since"), a hash of streams ("live first renewed enforcer"), the
--       live streams by their last renewal, a hash of up to when streams are drained, those of the live
--       streams whose enforcers recall leases, the reconcilers' job, and the rest.
-- ARGV: nothing to list; to renew, the enforcer and 1 if it recalls leases, and then each stream, whether
--       it is live, and up to when it is drained, or 0.
-- Reply: now, since, the enforcers alive, and then when renewing 1 if every process recalls leases, and
--        the rest; or when listing each stream, its record and that instant.

local expiry = millis(now + $REGISTERED_FOR)
local owner, since = match(call('GET', KEYS[1]) or '', '^(%S+) (%d+)')
if not owner then
  owner, since = replicationID(), format('%d', now)
end
since = format('%d', min(tonumber(since), now)) -- The clock may have gone back.
call('SET', KEYS[1], owner .. ' ' .. since, 'PXAT', expiry)

local function current(record)
  local first, renewed = match(record or '', '^. (%d+) (%d+)')
  return first and now - renewed <= $REGISTERED_FOR and renewed - now <= $MAX_SKEW and tonumber(first)
end

for i = 3, #ARGV, 3 do
  local stream, live, drained = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local first = current(call('HGET', KEYS[2], stream)) or now
  call('HSET', KEYS[2], stream, format('%s %d %d %s', live, first, now, ARGV[1]))
  if drained ~= '0' then
    call('HSET', KEYS[4], stream, drained)
  else
    call('HDEL', KEYS[4], stream)
  end
  for _, alive in ipairs({KEYS[3], ARGV[2] == '1' and KEYS[5] or nil}) do
    if live == '1' then
      call('ZADD', alive, format('%d', now), stream)
    else
      call('ZREM', alive, stream)
    end
  end
end
for _, alive in ipairs({KEYS[3], KEYS[5]}) do
  call('ZREMRANGEBYSCORE', alive, '-inf', format('%d', now - $ALIVE_FOR))
  call('ZREMRANGEBYSCORE', alive, format('(%d', now + $MAX_SKEW), '+inf')
end

local reply = {now, tonumber(since), call('ZCARD', KEYS[3])}
if #ARGV > 0 then
  for i = 2, 5 do
    call('PEXPIREAT', KEYS[i], expiry)
  end
  -- The first release names its reconcilers in capitals and digits alone.
  reply[4] = call('ZCARD', KEYS[5]) == reply[3] and not match(call('GET', KEYS[6]) or '', '^[%u%d]+$') and 1 or 0
  reply[5] = tonumber(call('GET', KEYS[7]) or 0)
  return reply
end
local streams = call('HGETALL', KEYS[2])
for i = 1, #streams, 2 do
  if current(streams[i + 1]) then
    -- A renewal from before the clock stepped back counts as one of now, so that the stream can fall silent.
    local start, renewed, enforcer = match(streams[i + 1], '^(. %d+) (%d+)(.*)')
    if tonumber(renewed) > now then
      streams[i + 1] = format('%s %d%s', start, now, enforcer)
      call('HSET', KEYS[2], streams[i], streams[i + 1])
      call('ZADD', KEYS[3], 'XX', format('%d', now), streams[i])
    end
    reply[#reply + 1] = streams[i]
    reply[#reply + 1] = streams[i + 1]
    reply[#reply + 1] = tonumber(call('HGET', KEYS[4], streams[i]) or 0)
  else
    call('HDEL', KEYS[2], streams[i])
    call('HDEL', KEYS[4], streams[i])
  end
end
return reply
