-- Tells an enforcer what its leases depend on.
--
-- KEYS: markers, all of one group.
-- Reply: now; 1 if all are proven, or 0; and the counters whose leases were lately recalled, one more
--        than an enforcer reads at the most.

local proven = 1
for _, marker in ipairs(call('MGET', unpack(KEYS))) do
  proven = isProven(marker) and proven or 0
end
return {now, proven, unpack(call('ZRANGE', match(writesKey, '^.-}') .. '#recalls', 0, $MAX_RECALLS))}
