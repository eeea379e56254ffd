#!lua flags=no-writes,no-cluster
-- Answers a batch of queries, as JSON: a list of strings for each.
local prefix = ARGV[1]
local queries = {}

function queries.rows(journal, after, limit)
  return redis.call('ZRANGEBYSCORE', prefix .. 'journal:' .. journal, after, '+inf', 'LIMIT', 0, limit)
end

function queries.scan(list, range)
  local found = redis.call('ZRANGE', prefix .. 'list:' .. list, unpack(range))
  for n, member in ipairs(found) do
    found[n] = member .. '\0' .. redis.call('GET', prefix .. 'record:' .. string.sub(member, 17))
  end
  return found
end

local answers = {}
for n, query in ipairs(cjson.decode(ARGV[2])) do
  answers[n] = queries[query[1]](unpack(query, 2))
end
return cjson.encode(answers)
