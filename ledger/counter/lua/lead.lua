-- Gives a job to whoever asks first, for as long as they keep asking.
--
-- KEYS: the job.
-- ARGV: who asks, and for how many microseconds.
-- Reply: 1 if the job is theirs, or 0.

if (call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then
  return 0
end
call('SET', KEYS[1], ARGV[1], 'PXAT', millis(now + ARGV[2]))
return 1
