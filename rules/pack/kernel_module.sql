-- title: Kernel code was loaded or removed
-- severity: high
-- attack: T1547.006, T1014
-- atlas: AML.T0105
-- why: A module runs inside the kernel, where it can leave any container and hide anything from the sensor.
-- response: If it succeeded, trust neither that kernel nor the later rows. The last file that the process opened is usually the module.
-- false alarms: modprobe, run by an installer or a container engine, or by the kernel of a guest that is booting.
-- window: 1s

with acts as (
    select
        seq,
        concat(case when name = 'delete_module' then 'remove ' else 'load ' end, exe) as key,
        concat(coalesce(exe, 'A process'), ' called ', name, ' for ' || detail, case when errno <> 0 then ', which failed' end) as summary
    from syscalls
    where name in ('init_module', 'finit_module', 'delete_module', 'kexec_load', 'kexec_file_load')
        and (witness = 'import' and regexp_like(exe, '^(/usr)?/(lib/systemd/|bin/udevadm$)')) is not true
        -- A guest's own systemd, and what that alone has started.
        and (regexp_like(exe, '^(/usr)?/(lib/systemd/systemd(-modules-load)?$|bin/(udevadm|kmod)$)')
            and (pid = 1 or regexp_like(array_to_string(ancestor_exes(process_id), ' '), '^((/usr)?/(lib/systemd/systemd|bin/udevadm) ?)+$'))) is not true
    union all
    -- Other tools' logs often have only the exec.
    select seq, concat('load ', exe) as key, concat('A command to load a kernel module was run: ', left(cmdline, 200)) as summary
    from execs
    where witness = 'import' and errno = 0
        and regexp_like(cmdline, '^(\S*/)?(busybox )?insmod [^-]')
)
select key, first_value(summary order by seq) as summary, min(seq) as seq
from acts
group by key

-- match: insmod
--   syscalls {"exe": "/usr/bin/kmod", "name": "finit_module"}
-- match: a failed try from memory
--   syscalls {"exe": "/tmp/a", "name": "init_module", "errno": 1}
-- match: a log that has only the exec
--   execs {"witness": "import", "exe": "/usr/bin/kmod", "cmdline": "insmod /tmp/a.ko"}
-- no match: a host finds a device
--   syscalls {"witness": "import", "exe": "/usr/lib/systemd/systemd-udevd", "name": "finit_module"}
-- no match: a guest boots
--   execs {"process_id": "p1", "pid": 1, "exe": "/usr/lib/systemd/systemd", "cmdline": "/sbin/init"}
--   syscalls {"process_id": "p2", "parent_id": "p1", "pid": 70, "exe": "/usr/bin/udevadm", "name": "init_module"}
-- match: a shell runs the same program
--   execs {"process_id": "p1", "pid": 60, "exe": "/usr/bin/bash", "cmdline": "bash"}
--   syscalls {"process_id": "p2", "parent_id": "p1", "pid": 70, "exe": "/usr/bin/udevadm", "name": "init_module"}
