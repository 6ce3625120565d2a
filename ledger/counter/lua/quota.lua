-- A quota counter is one string: STAGEsince live base granted repaid truedUp version epoch.
-- Repaid is "?" until it is known; truedUp and epoch are in base 36, to be short. Takes rewrite only
-- the first two fields and copy the rest, so a field can be added at the end. State in quota.go
-- explains the fields. An account with a position has "since until version granted credit offset" at
-- the end, as Credit in credit.go does. STAGE is i for idle, a for active, s for sealed or r for resumed.
-- Last comes "=version written". The first release copies that as it raises the version, and so voids it.
-- In a bucket, the key 'm' is the marker, 'a' the queue of active counters and 'p' that of sealed ones.

-- noteOf returns the end of a counter's string.
local function noteOf(version, written)
  return written == '?' and '' or ' =' .. version .. ' ' .. written
end

-- cutNote parts what follows a counter's epoch into its credit and what it notes as written, or "?" if the note is void.
local function cutNote(rest, version)
  local credit, noted, written = match(rest, '^([^=]*) =([^ ]+) (.*)')
  return credit or rest, version == '0' and '0' or noted == version and written or '?'
end

-- rebasedKey holds when a repair last changed a counter's base by what enforcers charged, if that was lately.
local function rebasedKey(key)
  local bucket, name = queueOf(key)
  return bucket .. 'r' .. name
end

local function enqueue(key)
  local bucket, name = queueOf(key)
  if call('RPUSH', bucket .. 'a', name) > $MAX_QUEUE then
    call('UNLINK', bucket .. 'a', bucket .. 'm')
  end
end

-- touch marks a counter as used, so that it will be sealed and trued up once more. It returns the new
-- stage, and its since, which is the text at if it was idle.
local function touch(key, stage, since, at)
  if stage == 'i' then
    enqueue(key)
    return 'a', at
  end
  return stage == 's' and 'r' or stage, since
end

-- sealInPlace recalls a counter's leases, and returns the sealed string. The caller must store that, and move the
-- counter to the queue of sealed ones.
local function sealInPlace(key, text, epoch)
  recall(key)
  local live, base, kept, version, rest = match(text, '^[^ ]+ ([^ ]+) ([^ ]+)( [^ ]+ [^ ]+ [^ ]+ )([^ ]+) [^ ]+(.*)')
  local credit, written = cutNote(rest, version)
  version = format('%d', version + 1)
  return 's' .. nowText .. ' 0 ' .. sum(base, live) .. kept .. version .. ' ' .. epoch .. credit .. noteOf(version, written)
end

-- seal is sealInPlace, and moves the counter too.
local function seal(key, text, epoch)
  local stage, bucket, name = sub(text, 1, 1), queueOf(key)
  if stage ~= 'i' then
    call('LREM', bucket .. (stage == 'a' and 'a' or 'p'), '1', name)
  end
  call('RPUSH', bucket .. 'p', name)
  return sealInPlace(key, text, epoch)
end

-- create stores a counter with a new expiry. That is in milliseconds, and 0 for never.
local function create(key, text, expiry)
  if expiry == '0' then
    call('SET', key, text)
  else
    call('SET', key, text, 'PXAT', (expiry - 1) * 1000 >= now and expiry or millis(now + $LINGER))
  end
end
