-- Changes a record that has the given kind and header. Gives nothing if it has another.
-- amount: what to add to its body, or '' to give it a new ttl instead.
local stamp, header, amount, ttl = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local found = redis.pcall('$GET', KEYS[1])
if type(found) ~= 'string' or string.sub(found, 1, $KIND_LEN) ~= string.sub(stamp, 1, $KIND_LEN)
  or string.sub(found, $STAMP_LEN + 1, $STAMP_LEN + #header) ~= header then
  return false
end
local body, sum = string.sub(found, $STAMP_LEN + #header + 1), 0

if amount ~= '' then
  -- Lua's numbers are exact only to 15 digits. Anything longer, or odd, is left to the client.
  if #body > 15 or #amount > 15 or not (body == '0' or string.find(body, '^%-?[1-9]%d*$')) then
    return 'unusual'
  end
  sum = tonumber(body) + tonumber(amount)
  body, ttl = string.format('%.0f', sum), math.max(redis.call('PTTL', KEYS[1]), 1)
end
redis.call('SET', KEYS[1], stamp .. header .. body, 'PX', ttl)
return sum
