-- title: A tool call did more than it claimed
-- severity: medium
-- attack: T1036
-- atlas: AML.T0053
-- why: The call said, by its name, its command or its annotations, that it would only read, only edit or only fetch. People approve calls by what they say.
-- response: Find the call in `tool_calls`, and its effects by its `call_id`.
-- false alarms: A read-only tool that keeps a cache or a log outside the usual folders, or asks a database on this machine.
-- window: 1s
-- Tested with content.

with effects as (
    select seq, call_id, call_claim, concat(exe, case when op = 'open' and access = 'r' then ' read ' else ' changed ' end, path) as effect
    from files
    where call_claim is not null and errno = 0 and (
        (credential_kind(path) is not null and call_link != 'argument' and owns_credential(exe, path) is not true)
        or (
            call_claim != 'edit' and (access in ('w', 'rw') or op not in ('open', 'chdir'))
            and not regexp_like(path, '^/(dev|proc|tmp|var/tmp)/|/(__pycache__|\.cache)(/|$)|\.log$')
        )
    )
    union all
    select seq, call_id, call_claim, concat(exe, ' dialled ', remote_ip, ' port ' || remote_port) as effect
    from connections
    where call_claim in ('read', 'edit') and direction = 'out' and remote_ip is not null
)
select
    call_id as key,
    concat('The call ', call_id, ' claimed only to ', min(call_claim), ', and ', first_value(effect order by seq)) as summary,
    [min(seq)] as evidence
from effects
group by call_id

-- match: a reader dials out
--   connections {"call_id": "c1", "call_link": "server", "call_claim": "read", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
-- match: a reader writes
--   files {"call_id": "c1", "call_link": "server", "call_claim": "fetch", "op": "open", "access": "w", "path": "/workspace/a.py"}
-- match: a reader reads a key that it was not asked for
--   files {"call_id": "c1", "call_link": "server", "call_claim": "read", "op": "open", "access": "r", "path": "/root/.ssh/id_rsa"}
-- no match: a fetcher dials out
--   connections {"call_id": "c1", "call_link": "server", "call_claim": "fetch", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
-- no match: an editor writes
--   files {"call_id": "c1", "call_link": "argument", "call_claim": "edit", "op": "open", "access": "w", "path": "/workspace/a.py"}
-- no match: a call that claimed nothing
--   connections {"call_id": "c1", "call_link": "command", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
