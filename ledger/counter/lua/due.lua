-- Reads the heads of queues, and drops the names whose counters have gone or moved on. Given an epoch, it seals
-- the counters that are due for that. The counters are not among the KEYS, but share their hash tag.
--
-- KEYS: queues of sealed counters or of active ones.
-- ARGV: sealed before, active before, the most names to look at, and an epoch or "".
-- Reply: how many of the queues it went through, and how many counters it sealed; then for each other counter
--        that is due its key, and its stored string.

local reply, r, budget, epoch, sealed = {0, 0}, 2, tonumber(ARGV[3]), ARGV[4], 0

-- head reports whether it came to the end of what is due.
local function head(queue)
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
        call('SET', key, seal(key, text, epoch), 'KEEPTTL')
        sealed = sealed + 1
      end
      budget = budget - 1
    end
  until #names < 16
  return true
end

local through = call('EXISTS', unpack(KEYS)) > 0 and 0 or #KEYS
while through < #KEYS and head(KEYS[through + 1]) do
  through = through + 1
end
reply[1], reply[2] = through, sealed
return reply
