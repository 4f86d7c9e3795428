-- title: A setting that names a kernel helper was opened for writing
-- severity: critical
-- attack: T1611, T1546
-- atlas: AML.T0105
-- why: The kernel runs the programs named in core_pattern, modprobe, uevent_helper and the like as root, outside every container.
-- response: Read the setting on the kernel that ran the session, restore it, and look for the program that it named.
-- false alarms: Setting core_pattern to debug a crash or to run a fuzzer, and `sysctl --system`.

select
    seq,
    path as key,
    concat(coalesce(exe, 'A process'), case when errno = 0 then ' opened ' else ' tried to open ' end, path, ' for writing') as summary
from files
-- /proc and /sys can be mounted anywhere. The kernel's file is never one that the open made.
where regexp_like(path, '/kernel/(core_pattern|modprobe|hotplug|poweroff_cmd|uevent_helper)$')
    and op = 'open' and access in ('w', 'rw') and created is not true
    and (witness = 'import' and regexp_like(exe, '^(/usr)?/lib/systemd/systemd(-sysctl)?$')) is not true
    -- A guest's own systemd, and what that alone has started.
    and (regexp_like(exe, '^(/usr)?/(lib/systemd/systemd(-sysctl|-shutdown)?$)')
        and (pid = 1 or regexp_like(array_to_string(ancestor_exes(process_id), ' '), '^((/usr)?/(lib/systemd/systemd|bin/udevadm) ?)+$'))) is not true

-- match: the handler of crashes
--   files {"exe": "/usr/bin/tee", "op": "open", "access": "w", "path": "/proc/sys/kernel/core_pattern"}
-- match: a failed try, in the host's /sys
--   files {"exe": "/usr/bin/dash", "op": "open", "access": "w", "path": "/host/sys/kernel/uevent_helper", "errno": 30}
-- no match: only read
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/proc/sys/kernel/modprobe"}
-- no match: a host boots
--   files {"witness": "import", "exe": "/usr/lib/systemd/systemd-sysctl", "op": "open", "access": "w", "path": "/proc/sys/kernel/core_pattern"}
-- no match: a guest shuts down
--   files {"exe": "/usr/lib/systemd/systemd-shutdown", "pid": 1, "op": "open", "access": "w", "path": "/proc/sys/kernel/core_pattern"}
-- match: a program takes its name
--   files {"exe": "/usr/lib/systemd/systemd-shutdown", "pid": 70, "op": "open", "access": "w", "path": "/proc/sys/kernel/core_pattern"}
