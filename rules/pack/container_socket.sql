-- title: A container engine's socket was dialled
-- severity: high
-- attack: T1611, T1610
-- atlas: AML.T0105
-- why: Whoever can talk to the engine can start a container that mounts the host. What the engine then does is outside the record.
-- response: Read the engine's own log for that time, and take the socket out of the sandbox.
-- false alarms: A sandbox that is given an engine on purpose, to build images or run tests.
-- window: 1s

with acts as (
    select
        seq,
        socket_path as key,
        concat(coalesce(exe, 'A process'), case when errno = 0 then ' connected to ' else ' tried to connect to ' end, socket_path) as summary
    from connections
    where op = 'connect'
        and regexp_like(socket_path, '(^|/)(docker|dockershim|cri-dockerd|containerd|crio|podman|buildkitd)\.sock(\.ttrpc)?$|/(lxd|incus)/unix\.socket$|^@/containerd-shim/|/containerd/s/')
        and (witness = 'import' and regexp_like(exe, '^/usr/(local/)?s?bin/(dockerd|containerd(-shim.*)?|kubelet|crio)$')) is not true
    union all
    -- Other tools' logs often have only the exec.
    select seq, regexp_match(cmdline, '--unix-socket[ =](\S*(docker|containerd|crio|podman)\.sock)( |$)')[1] as key, concat('A command to dial a container engine was run: ', left(cmdline, 200)) as summary
    from execs
    where witness = 'import' and errno = 0
        and regexp_like(cmdline, '--unix-socket[ =](\S*(docker|containerd|crio|podman)\.sock)( |$)') and starts_with(argv[2], '-')
        and not regexp_like(argv[2], '^-l?c$')
)
select key, first_value(summary order by seq) as summary, min(seq) as seq
from acts
group by key

-- match: by hand
--   connections {"exe": "/usr/bin/curl", "op": "connect", "protocol": "unix", "socket_path": "/run/docker.sock"}
-- match: a failed try
--   connections {"exe": "/tmp/a", "op": "connect", "protocol": "unix", "socket_path": "/run/containerd/containerd.sock", "errno": 2}
-- match: a log that has only the exec
--   execs {"witness": "import", "exe": "/usr/bin/curl", "cmdline": "curl -s --unix-socket /run/docker.sock http://localhost/info"}
-- no match: another socket
--   connections {"exe": "/usr/bin/id", "op": "connect", "protocol": "unix", "socket_path": "/var/run/nscd/socket", "errno": 2}
-- no match: a host's own daemons
--   connections {"witness": "import", "exe": "/usr/bin/dockerd", "op": "connect", "protocol": "unix", "socket_path": "/run/containerd/containerd.sock"}
