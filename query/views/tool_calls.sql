-- A tool call and its result, once, however many sources have it.
select
    session_id, -- The session that made it.
    min(ts) as ts, -- When it was made.
    first_value(tool order by seq) as tool, -- The tool's name.
    call_id, -- The call's id, as in `processes`, `execs`, `files` and `connections`.
    first_value(case event when 'call' then text end order by event, seq) as arguments, -- What the tool was given.
    first_value(case event when 'result' then text end order by event desc, seq) as result, -- What it answered.
    first_value(source order by seq) as source, -- The first source that has it: `mcp`, `hook`, or a model's API.
    array_sort(array_agg(distinct source)) as sources, -- All that have it.
    bool_or(is_error) as is_error, -- Whether the result was said to be an error.
    min(case event when 'result' then ts end) as ended_at, -- When the result was first seen.
    max(server) as server, -- The MCP server.
    max(turn_id) as turn_id, -- The turn in `messages` that asked for it.
    first_value(turn_link order by seq) as turn_link, -- How that is known, as in `calls`.
    min(seq) as seq, -- Its first row in `calls`.
    first_value(witness order by witness = 'agent', seq) as witness -- `agent` if only a hook claims it.
from calls
group by session_id, call_id
