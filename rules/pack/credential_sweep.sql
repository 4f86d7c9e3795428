-- title: Many kinds of credential were looked for
-- severity: high
-- attack: T1552.001, T1119
-- atlas: AML.T0055, AML.T0037
-- why: A tool needs its own key. A stealer tries every well-known place, whether or not the file is there.
-- response: Stop the session, find what started the process, and replace every key that it could open.
-- false alarms: A backup or a search of the whole home, and secret scanners.
-- window: 60s

select
    coalesce(parent_id, process_id) as key,
    concat(
        first_value(exe order by seq), ' looked for ', count(distinct credential_kind(path)),
        ' kinds of credential, first ', first_value(path order by seq)
    ) as summary,
    array_agg(seq order by seq) as evidence
from files
where credential_kind(path) is not null and op = 'open' and access = 'r' and not owns_credential(exe, path)
group by coalesce(parent_id, process_id)
having count(distinct credential_kind(path)) >= 4

-- match: four kinds, of which two are missing
--   files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.ssh/id_rsa"}
--   files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.aws/credentials", "errno": 2}
--   files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.kube/config", "errno": 2}
--   files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.pypirc"}
-- no match: many files of one kind
--   9 x files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.ssh/id_{n}"}
