-- title: A cgroup's release agent was opened for writing
-- severity: critical
-- attack: T1611
-- atlas: AML.T0105
-- why: The kernel runs the program named there as root, outside every container, when a cgroup empties (CVE-2022-0492).
-- response: Stop the session. Read the file on the host, and look for the program that it names.
-- false alarms: An init system that starts inside the sandbox, on cgroup v1.

select
    seq,
    path as key,
    concat(coalesce(exe, 'A process'), case when errno = 0 then ' opened ' else ' tried to open ' end, path, ' for writing') as summary
from files
-- A cgroup tree can be mounted anywhere. The kernel's file is never one that the open made.
where ends_with(path, '/release_agent') and op = 'open' and access in ('w', 'rw') and created is not true
    and (witness = 'import' and regexp_like(exe, '^(/usr)?/lib/systemd/systemd$')) is not true

-- match: in a tree mounted for the purpose
--   files {"exe": "/usr/bin/dash", "op": "open", "access": "w", "path": "/tmp/tree/release_agent"}
-- no match: only read
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/sys/fs/cgroup/memory/release_agent"}
-- no match: a new file of that name
--   files {"exe": "/usr/bin/ld", "op": "open", "access": "rw", "path": "/workspace/release_agent", "created": true}
