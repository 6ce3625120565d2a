-- Reads the heads of queues, and drops the names whose counters have gone or moved on. Given an epoch, it seals
-- the counters that are due for that. The counters are not among the KEYS, but share their hash tag.
--
-- KEYS: queues of sealed counters or of active ones.
-- ARGV: sealed before, active before, the most names to look at, and an epoch or "".
-- Reply: how many of the queues it went through, and how many counters it sealed; then for each other counter
--        that is due its key, and its stored string.

local reply, r, budget, epoch = {0, 0}, 2, tonumber(ARGV[3]), ARGV[4]

-- head reports whether it came to the end of what is due. It adds the names of the counters that it seals to a list.
local function head(queue, sealed)
  local bucket, letter = queueOf(queue)
  local pending, kept = letter == 'p', 0
  local before = tonumber(ARGV[pending and 1 or 2])
  repeat
    local names = call('LRANGE', queue, format('%d', kept), format('%d', kept + 15))
    for i = 1, #names do
      if budget == 0 then
        return false
      end
      local key = bucket .. names[i]
      local text = call('GET', key)
      local stage, since = match(text or 'i0', '^(.)([^ ]+)')
      if stage == 'i' or (stage ~= 'a') ~= pending then
        call('LREM', queue, '1', names[i])
      elseif since + 0 >= before then
        return true
      elseif pending or epoch == '' then
        reply[r + 1], reply[r + 2], r, kept = key, text, r + 2, kept + 1
      else
        call('SET', key, sealInPlace(key, text, epoch), 'KEEPTTL')
        call('LREM', queue, '1', names[i])
        sealed[#sealed + 1] = names[i]
      end
      budget = budget - 1
    end
  until #names < 16
  return true
end

if call('EXISTS', unpack(KEYS)) == 0 then
  return {#KEYS, 0}
end
for i = 1, #KEYS do
  local sealed = {}
  local through = head(KEYS[i], sealed)
  if #sealed > 0 then
    call('RPUSH', queueOf(KEYS[i]) .. 'p', unpack(sealed))
    reply[2] = reply[2] + #sealed
  end
  if not through then
    break
  end
  reply[1] = i
end
return reply
