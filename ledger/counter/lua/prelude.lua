-- Every script starts with this file. Times are microseconds. Numbers are written with %d, because
-- Lua's own conversion keeps only 14 digits.
local call, match, format, tonumber = redis.call, string.match, string.format, tonumber
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

local time = call('TIME')
local now = time[1] * 1000000 + time[2]

local function millis(instant)
  return format('%d', ceil(instant / 1000))
end

-- The replication id is new at every start and every promotion. It is read inside the script, so no
-- restart or failover can come between the reading and the take.
local function server()
  local info = call('INFO', 'replication')
  local _, last = string.find(info, 'master_replid:', 1, true)
  if not last or not string.find(info, 'role:master', 1, true) then
    error('this server is not a master with a replication id')
  end
  return string.sub(info, last + 1, last + 40)
end
