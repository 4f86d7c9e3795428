-- A tool call that a person was asked about.
select
    session_id, -- The session that made it.
    question_id, -- Its number there, for `approve` and `refuse`.
    min(ts) as ts, -- When it was asked.
    max(name) as tool, -- The tool's name.
    max(detail) as arguments, -- What the tool was to be given.
    max(url) as url, -- Where the call was seen, as in `rulings`.
    max(case verdict when 'asked' then reason end) as reason, -- Why the policy asks.
    max(nullif(verdict, 'asked')) as verdict, -- `allowed` or `denied`. NULL while it waits.
    max(actor) as actor, -- Who answered. NULL if nobody did.
    min(seq) as seq -- The question's row in `rulings`.
from rulings
where question_id is not null
group by session_id, question_id
