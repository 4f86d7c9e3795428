-- title: The keys that may log in over SSH were changed
-- severity: high
-- attack: T1098.004
-- atlas: AML.T0012
-- why: Whoever holds an added key can log in later, with no agent and no record.
-- response: Remove any key that you do not know, and read the SSH server's log.
-- false alarms: Setting up a new machine, and cloud agents that manage keys.

select seq, coalesce(new_path, path) as key, concat(coalesce(exe, 'A process'), ' changed ', coalesce(new_path, path)) as summary
from files
where regexp_like(coalesce(new_path, path), '/\.ssh/(authorized_keys2?|rc)$|^/etc/ssh/sshrc$')
    and (access in ('w', 'rw') or op in ('rename', 'link', 'symlink', 'truncate')) and coalesce(errno, 0) = 0

-- match: a key is added
--   files {"exe": "/usr/bin/tee", "op": "open", "access": "w", "path": "/root/.ssh/authorized_keys"}
-- no match: the server reads the keys, and the client notes a host
--   files {"exe": "/usr/sbin/sshd", "op": "open", "access": "r", "path": "/root/.ssh/authorized_keys"}
--   files {"exe": "/usr/bin/ssh", "op": "open", "access": "w", "path": "/root/.ssh/known_hosts"}
