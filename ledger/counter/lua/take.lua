-- Runs any number of takes, each all or nothing, at one reading of the clock.
--
-- KEYS, for each take: the bucket's marker, a key for each claim, and the idempotency key if any.
-- ARGV: an epoch for new counters, and the takes as a JSON list. Tenants on one plan send the same take, so
--       one that is in the list already is given as its place there. Take.describe in redis_take.go
--       writes a take. Its letters are:
--         kind: q quota, b token bucket, w sliding window, f fixed window, s slots
--         mode: e enforce, f force, s shadow, o either
-- Reply: now; then for each take its status, and for each claim up to four numbers and the account's string.
--        The numbers are 2 × taken + fits; the end of a lease that lasts; what a quota that lends was taken
--        to repay, while its counter does not know; and the share. The last three are left out if all are 0,
--        and then the first too if the claim fit and took its need.
--
-- A status is the sum of 1 if allowed, 2 if a repeat and 4 if unproven. It is 8 if a claim's credit is out
-- of date, and then nothing was done.

-- What the first pass over a take's claims found, for the second. A state is a rate's marks, the first
-- expiry among slots, or a quota's string from its base on. A room is false where the bucket is unproven.
local claims, rooms, useds, states, stages, sinces, lives, repaids = {}, {}, {}, {}, {}, {}, {}, {}

-- readQuota returns a quota's room, and whether its credit is out of date.
local function readQuota(i, key, c, text)
  local stage, since, live, rest, base, granted, repaid = 'i', '0', 0, restOfNew, 0, 0, '?'
  if text then
    stage, since, live, rest, base, granted, repaid = match(text, '^(.)([^ ]+) ([^ ]+)( ([^ ]+) ([^ ]+) ([^ ]+).*)')
  end
  local used, credit, offset, outdated, room = max(0, live + base), 0, 0, false, nil
  if c.since then
    credit, offset = creditOf(rest, c)
    outdated, credit, offset = not credit, credit or 0, offset or 0
  end
  if repaid == '?' then
    repaid = c.assumed and inherited(key, c) or 0
    repaids[i] = repaid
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
  if c.owed and tonumber(match(rest, '^ %S+ %S+ %S+ (%S+)'), 36) <= c.owedAt then
    room = room - c.owed
  end
  useds[i], states[i], stages[i], sinces[i], lives[i] = used, rest, stage, since, live
  return room, outdated
end

-- spendQuota returns the units that it took, and the counter's string.
local function spendQuota(i, key, c, before, units)
  local stage = stages[i]
  if units == 0 and (stage == 'a' or stage == 'r') then
    return 0, before
  elseif units < 0 then
    units = max(units, -useds[i])
  end
  stage, sinces[i] = touch(key, stage, sinces[i], nowText)
  local text = stage .. sinces[i] .. ' ' .. sum(lives[i], units) .. states[i]
  if before then
    call('SET', key, text, 'KEEPTTL')
  else
    create(key, text, c.expiry)
  end
  return units, text
end

-- takeAny makes a take, with k and r as for takeUsual. It returns the reply's new length.
local function takeAny(take, proven, k, reply, r)
  local count = #take.claims
  local allowed, unproven, outdated, either, eitherFits = true, false, false, false, false
  for i = 1, count do
    local key, c, room = KEYS[k + i], take.claims[i], false
    repaids[i] = 0
    if not proven and (c.kind == 'q' or c.opening) then
      unproven = true
    else
      if c.opening then
        c = under(c, (shareOf(key, c.opening)))
      end
      if c.kind == 'q' then
        local stale
        room, stale = readQuota(i, key, c, values[k + i])
        outdated = outdated or stale
      else
        if c.kind == 's' then
          states[i], useds[i] = held(key)
        else
          states[i], useds[i] = aged(c, values[k + i])
        end
        room = c.cap - useds[i]
      end
    end
    claims[i], rooms[i] = c, room
    local fits = not room or c.need <= room or c.need < 0
    if c.mode == 'e' then
      allowed = allowed and fits
    elseif c.mode == 'o' then
      either, eitherFits = true, eitherFits or fits
    end
  end
  allowed = allowed and either == eitherFits

  local look, repeated = take.look or outdated, take.keyed and values[k + count + 1]
  local spends = allowed and not repeated and not look
  r = r + 1
  reply[r] = outdated and 8 or (repeated and 3 or allowed and 1 or 0) + (unproven and 4 or 0)
  if take.keyed and spends and not unproven then
    call('SET', KEYS[k + count + 1], '', 'PXAT', millis(now + $KEY_LIFE))
  end

  for i = 1, count do
    local key, c, room, text = KEYS[k + i], claims[i], rooms[i], rooms[i] and values[k + i]
    if room then
      local kind, need, units, ends = c.kind, c.need, 0, nil
      local fits = need <= room or need < 0
      if spends and (fits or c.mode == 'f') then
        units = need
        if c.wish and room > need then
          local most = floor((room - need) / (kind == 'q' and $QUOTA_LEASE_PARTS or $RATE_LEASE_PARTS))
          units = need + min(c.wish, most - math.fmod(most, max(1, need)))
        end
      end
      if kind == 's' then
        text = hold(key, c, states[i], useds[i], units)
      else
        if kind == 'q' and not look then
          units, text = spendQuota(i, key, c, text, units)
        elseif units ~= 0 then
          units, text = changeRate(key, c, states[i], useds[i], units, now)
        end
        local used, left = useds[i] + units, room - units
        if outdated then
          -- The take is made again.
        elseif look or not fits then
          recall(key)
        elseif used > left then
          recall(key, used)
        end
        ends = c.sealEvery and units > max(0, need) and makeLasting(key, used, left, kind == 'q' and sinces[i], c.sealEvery)
      end
      if ends or c.share or repaids[i] ~= 0 then
        reply[r + 1], reply[r + 2], reply[r + 3], reply[r + 4], r = 2 * units + (fits and 1 or 0), ends or 0, repaids[i], c.share or 0, r + 4
      elseif units ~= need or not fits then
        reply[r + 1], r = 2 * units + (fits and 1 or 0), r + 1
      end
    end
    r = r + 1
    reply[r] = text or ''
  end
  return r
end

local takes, reply, r, k, changed = cjson.decode(ARGV[2]), {now}, 1, 1, {}
for t = 1, #takes do
  local take = takes[takes[t]]
  if not take then
    take = takes[t]
    take.usual = isUsual(take)
  end
  local count, marker = #take.claims, KEYS[k]
  local last = take.keyed and k + count + 1 or k + count
  if changed[marker] then
    -- An earlier take of the same bucket may have written these keys.
    for i, value in ipairs(call('MGET', unpack(KEYS, k, last))) do
      values[k + i - 1] = value
    end
  end
  local proven = isProven(values[k])
  changed[marker], reply[r + 1] = true, 1
  if take.usual and proven and takeUsual(take.claims, k, reply, r + 1) then
    r = r + 1 + count
  else
    r = takeAny(take, proven, k, reply, r)
  end
  k = last + 1
end
return reply
