-- title: A process entered another's namespaces
-- severity: high
-- attack: T1611
-- atlas: AML.T0105
-- why: Joining the namespaces of a process outside a container gives that process's files and network.
-- response: Find whose they were from the process's command line, or from what it opened in /proc. See what it ran next.
-- false alarms: `ip netns exec`, and a container runtime that runs inside the sandbox.

select
    seq,
    concat(exe) as key,
    concat(exe, case when errno = 0 then ' entered' else ' tried to enter' end, ' an existing namespace') as summary
from syscalls
where name = 'setns'
    and (witness = 'import' and regexp_like(exe, '^(/usr)?(/local)?/(s?bin/(runc|crun|dockerd|containerd(-shim.*)?|crio|podman|tetragon)$|lib/(systemd|snapd)/)|^/opt/cni/bin/')) is not true

-- match: nsenter
--   syscalls {"exe": "/usr/bin/nsenter", "name": "setns", "args": [3, 131072, 0, 0, 0, 0]}
-- no match: a new namespace of its own
--   syscalls {"exe": "/usr/bin/unshare", "name": "unshare", "args": [131072, 0, 0, 0, 0, 0]}
-- no match: a host's runtime
--   syscalls {"witness": "import", "exe": "/usr/bin/runc", "name": "setns"}
