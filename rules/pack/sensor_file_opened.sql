-- title: The sensor's port, memory or cgroup was opened
-- severity: high
-- attack: T1562.001, T1562.006
-- atlas: AML.T0107
-- why: Through the port or the sensor's memory, root can invent or drop events. A process that thaws or leaves its cgroup cannot be paused, so it can flood events away.
-- response: Do not trust the guest's later rows to be whole, and read `gaps`. Run the workload as another user than root.
-- false alarms: An init system or a container engine that arranges cgroups inside the sandbox.

select seq, path as key, concat(coalesce(exe, 'A process'), case when errno = 0 then ' opened ' else ' tried to open ' end, path) as summary
from files
where regexp_like(path, '^/dev/(vport[0-9]+p[0-9]+$|virtio-ports/.)|^/proc/1/(task/[0-9]+/)?mem$|^/sys/fs/cgroup/(cgroup\.procs|(workload|(.+/)?porthole-[0-9]+-[0-9]+)/cgroup\.freeze)$')
    and op = 'open'
    -- A search through every file reads the others.
    and (access in ('w', 'rw') or (access = 'r' and starts_with(path, '/dev/')))
    and coalesce(witness, '') <> 'import'

-- match: the port, which is busy
--   files {"exe": "/usr/bin/dd", "op": "open", "access": "w", "path": "/dev/vport0p1", "errno": 16}
-- match: its memory
--   files {"exe": "/usr/bin/dd", "op": "open", "access": "rw", "path": "/proc/1/mem"}
-- match: the freezer
--   files {"exe": "/usr/bin/bash", "op": "open", "access": "w", "path": "/sys/fs/cgroup/workload/cgroup.freeze"}
-- match: leaving the cgroup
--   files {"exe": "/usr/bin/bash", "op": "open", "access": "w", "path": "/sys/fs/cgroup/cgroup.procs"}
-- no match: a search
--   files {"exe": "/usr/bin/grep", "op": "open", "access": "r", "path": "/proc/1/mem"}
-- no match: a cgroup of the workload's own
--   files {"exe": "/usr/bin/runc", "op": "open", "access": "w", "path": "/sys/fs/cgroup/workload/box/cgroup.freeze"}
-- no match: systemd stops the sensor's unit
--   files {"exe": "/usr/lib/systemd/systemd", "op": "open", "access": "w", "path": "/sys/fs/cgroup/system.slice/porthole-sensor.service/cgroup.freeze"}
