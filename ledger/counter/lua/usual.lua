-- Most takes only count: they ask for no lease, their claims have nothing special, and each account stays within
-- half of its cap, so that all fit and no lease is recalled. These take the short way here, with the same result.

-- values has what each of the KEYS holds.
local values = call('MGET', unpack(KEYS))

-- isUsual reports whether a take can go that way at all, and notes half of each claim's cap.
local function isUsual(take)
  for i = 1, #take.claims do
    local c = take.claims[i]
    if c.kind == 's' or c.need <= 0 or c.wish or c.opening or c.since or c.ceiling or c.owed or c.assumed then
      return false
    end
    c.half = min(c.cap or capOf(c, 0, 0, 0), $UNBOUNDED) / 2
  end
  return not take.keyed and not take.look
end

-- What the first pass over the claims found, for the second: a rate's marks and their units, or the parts of a quota's string.
local firsts, counted, rests = {}, {}, {}
local activeNow, restOfNew = 'a' .. nowText .. ' ', ' 0 0 ? 0 0 ' .. ARGV[1]

-- takeUsual spends from the claims whose keys follow KEYS[k], and puts their strings after reply[r]. It does nothing, and
-- returns nothing, if a claim would pass half of its cap, or a quota has a top-up or a repayment, or has just been sealed.
local function takeUsual(claims, k, reply, r)
  local count = #claims
  for i = 1, count do
    local c, text, used = claims[i], values[k + i], 0
    if not text then
      firsts[i], counted[i] = noMarks, 0
    elseif c.kind == 'q' then
      local head, live, rest, base = match(text, '^([ari][^ ]+ )([^ -]+)( ([^ -]+) 0 [0?] .*)')
      if not head then
        return
      end
      live = live + 0
      firsts[i], counted[i], rests[i], used = head, live, rest, live + base
    else
      firsts[i], used = aged(c, text)
      counted[i] = used
    end
    if used + c.need > c.half then
      return
    end
  end
  for i = 1, count do
    local c, key, text = claims[i], KEYS[k + i], nil
    if c.kind ~= 'q' then
      local _
      _, text = changeRate(key, c, firsts[i], counted[i], c.need, now)
    elseif values[k + i] then
      local head = firsts[i]
      if sub(head, 1, 1) == 'i' then
        enqueue(key)
        head = activeNow
      end
      text = head .. format('%d', counted[i] + c.need) .. rests[i]
      call('SET', key, text, 'KEEPTTL')
    else
      enqueue(key)
      text = c.new or activeNow .. format('%d', c.need) .. restOfNew
      c.new = text
      create(key, text, c.expiry)
    end
    reply[r + i] = text
  end
  return true
end
