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
        coalesce(first_value(exe order by seq), 'A process'), case when count(distinct process_id) > 1 then ' and its siblings' end,
        ' looked for ', count(distinct credential_kind(path)), ' kinds of credential or more, first ', first_value(path order by seq)
    ) as summary,
    array_agg(seq order by seq) as evidence
from files
where credential_kind(path) is not null and op = 'open' and owns_credential(exe, path) is not true
    -- Other tools' logs may not say what a file was opened for.
    and (access = 'r' or (access is null and flags is null))
group by coalesce(parent_id, process_id)
having count(distinct credential_kind(path)) >= 4

-- match: four kinds, of which two are missing
--   files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.ssh/id_rsa"}
--   files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.aws/credentials", "errno": 2}
--   files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.kube/config", "errno": 2}
--   files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.pypirc"}
-- match: a log that gives no access
--   files {"witness": "import", "exe": "/usr/bin/node", "op": "open", "path": "/root/.ssh/id_rsa"}
--   files {"witness": "import", "exe": "/usr/bin/node", "op": "open", "path": "/root/.aws/credentials"}
--   files {"witness": "import", "exe": "/usr/bin/node", "op": "open", "path": "/root/.kube/config"}
--   files {"witness": "import", "exe": "/usr/bin/node", "op": "open", "path": "/root/.pypirc"}
-- no match: many files of one kind
--   9 x files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.ssh/id_{n}"}
