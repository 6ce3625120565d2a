-- Runs any number of takes, each all or nothing. The clock and the stored values are read once for
-- all of them.
--
-- KEYS, for each take: the bucket's marker, the idempotency key if any, and a key for each claim.
-- ARGV: an epoch for new counters; then for each take 4 × claims + 2 × keyed + look, and a
--       description of each claim, which ends in "@opening-share" if it is split.
-- Reply: now; then for each take its status, and for each claim
--        2 × taken + fits, and the account's string, after its share if it is split. Before both,
--        a quota that lends and does not know what it repays has "=units ", what it was taken to repay.
--        Before that, a lease that lasts has "~until ".
--
-- Take.describe in redis_take.go writes the descriptions. Their letters are:
--   kind: q quota, b token bucket, w sliding window, f fixed window, s slots
--   mode: e enforce, f force, s shadow, o either
-- A status is the sum of 1 if allowed, 2 if a repeat and 4 if unproven. It is 8 if a claim's credit is out
-- of date, and then nothing was done.

local values = {}
do
  local read = call('MGET', unpack(KEYS))
  for i = 1, #KEYS do
    values[KEYS[i]] = read[i]
  end
end

-- Tenants on one plan send the same descriptions, so each is parsed once.
local described = {}
local function describe(text)
  local kind, mode, need, wish, sealEvery, limit, a, b, rest, opening = match(text, '^(.)(.) (%S+) (%d+)~?(%d*) (%S+) (%S+) ([^ @]+) ?([^@]*)@?(.*)')
  local c
  if kind == 'q' then
    local numbers, ceiling = cutCeiling(rest)
    local expiry, owed, owedAt, previous, credit = match(numbers, '^(%d+) ?(%d*) ?(%d*)<?([^!]*)(.*)')
    c = {kind = kind, mode = mode, need = tonumber(need), wish = tonumber(wish), limit = tonumber(limit),
      beyond = tonumber(a), assumed = tonumber(b), expiry = expiry, limitText = limit, beyondText = a, ceiling = ceiling}
    if credit ~= '' then
      local since, version, granted = match(credit, '^! (%S+) (%S+) (%S+)')
      c.since, c.version, c.granted = tonumber(since), tonumber(version), granted
    end
    if owed ~= '' then
      c.owed, c.owedAt = tonumber(owed), tonumber(owedAt)
    end
    if previous ~= '' then
      c.previous = previous
    end
  else
    c = {kind = kind, mode = mode, need = tonumber(need), wish = tonumber(wish), limit = tonumber(limit),
      period = tonumber(a), cap = tonumber(b), slot = rest}
  end
  if opening ~= '' then
    c.opening = tonumber(opening)
  end
  if sealEvery ~= '' then
    c.sealEvery = tonumber(sealEvery)
  end
  described[text] = c
  return c
end

local function held(key)
  local after = format('(%d', now)
  local count = call('ZCOUNT', key, after, '+inf')
  if count == 0 then
    return '', 0
  end
  local first = call('ZRANGEBYSCORE', key, after, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  return format('%d %d', tonumber(first[2]), count), count
end

local function hold(key, c)
  call('ZREMRANGEBYSCORE', key, '-inf', format('%d', now))
  call('ZADD', key, format('%d', now + c.period), c.slot)
  call('PEXPIREAT', key, millis(tonumber(call('ZRANGE', key, -1, -1, 'WITHSCORES')[2])))
  return (held(key))
end

local reply, r, k, a = {now}, 1, 0, 1
-- What the first pass over a take's claims found, for the second.
local claims, rooms, useds, states, stages, sinces, lives = {}, {}, {}, {}, {}, {}, {}
-- What goes before a string of the reply, by its place there. Most runs have nothing.
local notes

while a < #ARGV do
  local header = tonumber(ARGV[a + 1])
  local count, look = floor(header / 4), header % 2 == 1
  local proven, repeatKey = isProven(values[KEYS[k + 1]]), nil
  k, a = k + 1, a + 1
  if header % 4 >= 2 then
    k = k + 1
    repeatKey = KEYS[k]
  end

  local allowed, unproven, outdated, either, eitherFits = true, false, false, false, false
  for i = 1, count do
    local c = described[ARGV[a + i]] or describe(ARGV[a + i])
    local text, room = values[KEYS[k + i]], nil
    if c.opening then
      c = under(c, (shareOf(KEYS[k + i], c.opening)))
    end
    if c.kind == 'q' then
      if proven then
        local stage, since, live, rest, base, granted, repaid, truedUp =
          match(text or ('i0 0 0 0 ? 0 0 ' .. ARGV[1]), '^(.)(%d+) (%S+)( (%S+) (%S+) (%S+) (%S+).*)')
        local used, credit, offset = max(0, live + base), 0, 0
        if c.since then
          credit, offset = creditOf(rest, c)
          outdated, credit, offset = outdated or not credit, credit or 0, offset or 0
        end
        if repaid == '?' then
          repaid = 0
          if c.assumed > 0 then
            repaid = inherited(KEYS[k + i], c)
            notes = notes or {}
            notes[r + 2 * i + 1] = format('=%d ', repaid)
          end
        end
        if used > $UNBOUNDED and not c.share then
          room = exactRoom(c, live, base, granted, repaid, credit, offset)
        else
          room = capOf(c, granted, repaid, credit)
          room = (c.share and unitsOf(c.share, room) or room) + offset - used
        end
        if c.ceiling then
          room = min(room, c.share and unitsOf(c.share, tonumber(c.ceiling)) - used or difference({c.ceiling}, used > 0 and {live, base} or {}))
        end
        if c.owed and tonumber(truedUp, 36) <= c.owedAt then
          room = room - c.owed
        end
        useds[i], states[i], stages[i], sinces[i], lives[i] = used, rest, stage, since, live
      else
        unproven = true
      end
    elseif c.share and not proven then
      unproven, states[i] = true, nil
    else
      if c.kind == 's' then
        states[i], useds[i] = held(KEYS[k + i])
      else
        states[i], useds[i] = aged(c, text)
      end
      room = c.cap - useds[i]
    end
    claims[i], rooms[i] = c, room or false
    local fits = not room or c.need < 0 or c.need <= room
    if c.mode == 'e' then
      allowed = allowed and fits
    elseif c.mode == 'o' then
      either, eitherFits = true, eitherFits or fits
    end
  end
  allowed = allowed and either == eitherFits

  local repeated = repeatKey and values[repeatKey]
  r = r + 1
  reply[r], look = outdated and 8 or (repeated and 3 or allowed and 1 or 0) + (unproven and 4 or 0), look or outdated
  if repeatKey and not repeated and allowed and not unproven and not look then
    call('SET', repeatKey, '', 'PXAT', millis(now + $KEY_LIFE))
    values[repeatKey] = ''
  end

  local spends = allowed and not repeated and not look
  for i = 1, count do
    local key, c, room = KEYS[k + i], claims[i], rooms[i]
    local fits, units, text = not room or c.need < 0 or c.need <= room, 0, ''
    if spends and room and (fits or c.mode == 'f') then
      units = c.need
      if c.wish > 0 and room > units then
        local most = floor((room - units) / (c.kind == 'q' and $QUOTA_LEASE_PARTS or $RATE_LEASE_PARTS))
        units = units + min(c.wish, most - math.fmod(most, max(1, units)))
      end
    end
    if c.kind == 's' then
      text = units > 0 and hold(key, c) or states[i]
    elseif c.kind ~= 'q' then
      if units ~= 0 then
        units, values[key] = changeRate(key, c, states[i], useds[i], units, now)
      end
      text = values[key]
    elseif room then
      text = values[key]
      local stage, since = stages[i], sinces[i]
      if not look and (units ~= 0 or stage == 'i' or stage == 's') then
        local existed = text
        units = max(units, -useds[i])
        stage, since = touch(key, stage, since, now)
        text = stage .. since .. ' ' .. sum(lives[i], units) .. states[i]
        values[key], sinces[i] = text, since
        if existed then
          call('SET', key, text, 'KEEPTTL')
        else
          create(key, text, c.expiry)
        end
      end
    end
    if room and c.kind ~= 's' and not outdated then
      local used, left = useds[i] + units, room - units
      if look or not fits then
        recall(key)
      elseif used > left then
        recall(key, used)
      end
      local ends = c.sealEvery and units > max(0, c.need) and makeLasting(key, used, left, c.kind == 'q' and sinces[i], c.sealEvery)
      if ends then
        notes = notes or {}
        notes[r + 2] = format('~%d %s', ends, notes[r + 2] or '')
      end
    end
    if c.share then
      text = format('%d %s', c.share, text or '')
    end
    reply[r + 1], reply[r + 2], r = 2 * units + (fits and 1 or 0), text or '', r + 2
  end
  k, a = k + count, a + count
end
if notes then
  for place, note in pairs(notes) do
    reply[place] = note .. reply[place]
  end
end
return reply
