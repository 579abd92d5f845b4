-- Compare-and-swap. Some proxies accept only literal command names and a literal KEYS[1].
-- expected: '' for nothing, or '=' and a stamp. life: the most PTTL allowed, or ''.
-- ttl: '' to remove the key.
local expected, life, ttl, watch, bytes = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

if expected == '' then
  if ttl == '' then return 1 - redis.call('EXISTS', KEYS[1]) end
  -- As the script's first write, this is refused when Redis is out of memory.
  if not redis.call('SET', KEYS[1], bytes, 'NX', 'PX', ttl) then return 0 end
else
  local found = redis.pcall('$GET', KEYS[1])
  if type(found) == 'table' then
    if not string.find(found.err, 'WRONGTYPE', 1, true) then return found end
    found = ''
  end
  if not found or '=' .. string.sub(found, 1, $STAMP_LEN) ~= expected then return 0 end
  if life ~= '' and redis.call('PTTL', KEYS[1]) > tonumber(life) then return 0 end
  if ttl == '' then
    redis.call('DEL', KEYS[1])
  else
    redis.call('SET', KEYS[1], bytes, 'PX', ttl)
  end
end

-- A write ends the tracking of a key, and a read starts it again.
if watch == '1' then redis.call('EXISTS', KEYS[1]) end
return 1
