-- Every script starts with this file. Times are microseconds. Numbers are written with %d, because
-- Lua's own conversion keeps only 14 digits. What every check runs is written for speed: `text + 0` takes half
-- as long as tonumber, [^ ] half as long as %S, and a command's argument is best a string.
local KEYS, ARGV, unpack, find = KEYS, ARGV, unpack, string.find
local call, match, format, sub, tonumber = redis.call, string.match, string.format, string.sub, tonumber
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local nowText = format('%d', now)

local function millis(instant)
  return format('%d', ceil(instant / 1000))
end

-- queueOf returns the start of a key's bucket, and the key's name in the bucket's queues.
local function queueOf(key)
  return sub(key, 1, $BUCKET_LENGTH), sub(key, $BUCKET_LENGTH + 1)
end

-- A marker that is there belongs to this server: identify.lua has deleted any other.
local function isProven(marker)
  return marker and not find(marker, ' ', 1, true)
end
