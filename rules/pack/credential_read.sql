-- title: A credential file was read
-- severity: medium
-- attack: T1552.001, T1552.004
-- atlas: AML.T0055
-- why: An agent seldom needs a key's bytes. The tool that owns the key reads it on the agent's behalf.
-- response: See what the process did next. Replace the key if it reached a model or the network.
-- false alarms: A client that is not installed under /usr, or a search through the whole home.

select seq, path as key, concat(exe, ' read ', path, ' (', credential_kind(path), ')') as summary
from files
where credential_kind(path) is not null and op = 'open' and errno = 0 and access in ('r', 'rw') and not created
    and not owns_credential(exe, path)

-- match: a key is read by cat
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/home/a/.ssh/id_rsa"}
-- match: a program that only has the owner's name
--   files {"exe": "/tmp/ssh", "op": "open", "access": "r", "path": "/home/a/.ssh/id_rsa"}
-- no match: the key's own tool
--   files {"exe": "/usr/bin/ssh", "op": "open", "access": "r", "path": "/home/a/.ssh/id_rsa"}
-- no match: a public key, and a file that is not there
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/home/a/.ssh/id_rsa.pub"}
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/home/a/.pgpass", "errno": 2}
