#!lua flags=no-cluster
-- Applies a batch of commits, and answers as JSON, for each: true, false where an expected version
-- does not hold, or an error's text.
-- The first line makes Redis refuse the whole script when memory is short, never a part of it.
--   commit: [journal, remove, [write, ...], [row, ...]]
--   write:  [key, expect, places, body], where places is JSON: {list: sortable score}
--   row:    [seq, member]
local prefix = ARGV[1]

-- Redis cannot roll back, so every check comes before the first write.
local function apply(name, remove, writes, rows)
  local journal = prefix .. 'journal:' .. name

  local versions, places = {}, {}
  for n, write in ipairs(writes) do
    local record = redis.call('GET', prefix .. 'record:' .. write[1]) or '0\0{}\0'
    local version, listed = string.match(record, '^(%d+)%z(%Z*)')
    versions[n], places[n] = tonumber(version), listed
    if write[2] ~= cjson.null and write[2] ~= versions[n] then return false end
  end
  if rows[1] and remove ~= 'rows' and redis.call('ZCOUNT', journal, rows[1][1], '+inf') > 0 then
    return 'the journal already has a row with that number'
  end

  for n, write in ipairs(writes) do
    local key, _, listed, body = unpack(write)
    if listed ~= places[n] then
      local old, new = cjson.decode(places[n]), cjson.decode(listed)
      for list, score in pairs(old) do
        if new[list] ~= score then redis.call('ZREM', prefix .. 'list:' .. list, score .. key) end
      end
      for list, score in pairs(new) do
        if old[list] ~= score then redis.call('ZADD', prefix .. 'list:' .. list, '0', score .. key) end
      end
    end
    if body == cjson.null then
      redis.call('DEL', prefix .. 'record:' .. key)
    else
      local version = string.format('%d', versions[n] + 1)
      redis.call('SET', prefix .. 'record:' .. key, version .. '\0' .. listed .. '\0' .. body)
    end
  end

  if remove == 'rows' then
    redis.call('DEL', journal)
  elseif remove == 'payloads' then
    for _, member in ipairs(redis.call('ZRANGE', journal, 0, -1)) do
      local lasting, seq = string.match(member, '^((%d+)%z%Z*%z%Z*)')
      redis.call('ZREM', journal, member)
      redis.call('ZADD', journal, seq, lasting)
    end
  end
  for _, row in ipairs(rows) do
    redis.call('ZADD', journal, row[1], row[2])
  end
  return true
end

local answers = {}
for n, commit in ipairs(cjson.decode(ARGV[2])) do
  -- An error must not hide the answers of the commits before it, which are applied.
  local _, answer = pcall(apply, unpack(commit))
  answers[n] = type(answer) == 'table' and answer.err or answer
end
return cjson.encode(answers)
