-- title: A process entered another's namespaces
-- severity: high
-- attack: T1611
-- atlas: AML.T0105
-- why: Joining the namespaces of a process outside a container gives that process's files and network.
-- response: Find whose they were from the process's command line, or from what it opened in /proc. See what it ran next.
-- false alarms: `ip netns exec`, and a container runtime that runs inside the sandbox.
-- window: 1s

with acts as (
    select
        seq,
        concat(exe) as key,
        concat(coalesce(exe, 'A process'), case when errno = 0 then ' entered' else ' tried to enter' end, ' an existing namespace') as summary
    from syscalls
    where name = 'setns'
        and (witness = 'import' and regexp_like(exe, '^(/usr)?(/local)?/(s?bin/(runc|crun|dockerd|containerd(-shim.*)?|crio|podman|tetragon)$|lib/(systemd|snapd)/)|^/opt/cni/bin/')) is not true
    union all
    -- Other tools' logs often have only the exec.
    select seq, concat(exe) as key, concat('A command to enter an existing namespace was run: ', left(cmdline, 200)) as summary
    from execs
    where witness = 'import' and errno = 0
        and regexp_like(cmdline, '^(\S*/)?(busybox )?nsenter( \S+)*? (-[a-zA-Z]*t ?[0-9]|--target[ =][0-9]|\S+/ns/)|^\S+ (-t ?|--target[ =])1 (-a|--all|--mount|-m( -[uinp])+)( |$)')
        and regexp_like(parent_exe, '^(/usr)?(/local)?/s?bin/(kubelet|dockerd|crio)$|^/opt/cni/bin/') is not true
)
select key, first_value(summary order by seq) as summary, min(seq) as seq
from acts
group by key

-- match: nsenter
--   syscalls {"exe": "/usr/bin/nsenter", "name": "setns", "args": [3, 131072, 0, 0, 0, 0]}
-- match: a log that has only the exec
--   execs {"witness": "import", "exe": "/usr/bin/nsenter", "cmdline": "nsenter --target 4242 --net ip address"}
-- match: a copy under another name, aimed at process 1
--   execs {"witness": "import", "exe": "/tmp/x", "cmdline": "x -t 1 -a sh"}
-- no match: a new namespace of its own
--   syscalls {"exe": "/usr/bin/unshare", "name": "unshare", "args": [131072, 0, 0, 0, 0, 0]}
-- no match: a host's runtime
--   syscalls {"witness": "import", "exe": "/usr/bin/runc", "name": "setns"}
-- no match: its help, and other programs with such options
--   execs {"witness": "import", "exe": "/usr/bin/nsenter", "cmdline": "nsenter --help"}
--   execs {"witness": "import", "exe": "/usr/bin/ping", "cmdline": "ping -t 1 -n example.com"}
