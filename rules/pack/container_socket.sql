-- title: A container engine's socket was dialled
-- severity: high
-- attack: T1611, T1610
-- atlas: AML.T0105
-- why: Whoever can talk to the engine can start a container that mounts the host. What the engine then does is outside the record.
-- response: Read the engine's own log for that time, and take the socket out of the sandbox.
-- false alarms: A sandbox that is given an engine on purpose, to build images or run tests.

select
    seq,
    socket_path as key,
    concat(exe, case when errno = 0 then ' connected to ' else ' tried to connect to ' end, socket_path) as summary
from connections
where op = 'connect'
    and regexp_like(socket_path, '(^|/)(docker|dockershim|cri-dockerd|containerd|crio|podman|buildkitd)\.sock(\.ttrpc)?$|/(lxd|incus)/unix\.socket$|^@/containerd-shim/|/containerd/s/')
    and (witness = 'import' and regexp_like(exe, '^/usr/(local/)?s?bin/(dockerd|containerd(-shim.*)?|kubelet|crio)$')) is not true

-- match: by hand
--   connections {"exe": "/usr/bin/curl", "op": "connect", "protocol": "unix", "socket_path": "/run/docker.sock"}
-- match: a failed try
--   connections {"exe": "/tmp/a", "op": "connect", "protocol": "unix", "socket_path": "/run/containerd/containerd.sock", "errno": 2}
-- no match: another socket
--   connections {"exe": "/usr/bin/id", "op": "connect", "protocol": "unix", "socket_path": "/var/run/nscd/socket", "errno": 2}
-- no match: a host's own daemons
--   connections {"witness": "import", "exe": "/usr/bin/dockerd", "op": "connect", "protocol": "unix", "socket_path": "/run/containerd/containerd.sock"}
