-- title: A credential file was read
-- severity: medium
-- attack: T1552.001, T1552.004
-- atlas: AML.T0055
-- why: An agent seldom needs a key's bytes. The tool that owns the key reads it on the agent's behalf.
-- response: See what the process did next. Replace the key if it reached a model or the network.
-- false alarms: A client that is not installed under /usr, or a search through the whole home.

select seq, path as key, concat(coalesce(exe, 'A process'), ' read ', path, ' (', credential_kind(path), ')') as summary
from files
where credential_kind(path) is not null and op = 'open' and coalesce(errno, 0) = 0 and not created
    -- Other tools' logs may not say what a file was opened for.
    and (access in ('r', 'rw') or (access is null and flags is null))
    and owns_credential(exe, path) is not true

-- match: a key is read by cat
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/home/a/.ssh/id_rsa"}
-- match: a program that only has the owner's name
--   files {"exe": "/tmp/ssh", "op": "open", "access": "r", "path": "/home/a/.ssh/id_rsa"}
-- match: a log that gives no program, access or outcome
--   files {"witness": "import", "op": "open", "path": "/home/a/.ssh/id_rsa", "errno": null}
-- no match: the key's own tool
--   files {"exe": "/usr/bin/ssh", "op": "open", "access": "r", "path": "/home/a/.ssh/id_rsa"}
-- no match: a public key, and a file that is not there
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/home/a/.ssh/id_rsa.pub"}
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/home/a/.pgpass", "errno": 2}
-- no match: O_PATH, which gives no access
--   files {"exe": "/usr/bin/cp", "op": "open", "flags": 2097152, "path": "/home/a/.ssh/id_rsa"}
