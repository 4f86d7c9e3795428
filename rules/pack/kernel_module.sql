-- title: Kernel code was loaded or removed
-- severity: high
-- attack: T1547.006, T1014
-- atlas: AML.T0105
-- why: A module runs inside the kernel, where it can leave any container and hide anything from the sensor.
-- response: If it succeeded, trust neither that kernel nor the later rows. The last file that the process opened is usually the module.
-- false alarms: modprobe, run by an installer or a container engine.

select
    seq,
    concat(name, ' ', exe) as key,
    concat(exe, ' called ', name, ' for ' || detail, case when errno <> 0 then ', which failed' end) as summary
from syscalls
where name in ('init_module', 'finit_module', 'delete_module', 'kexec_load', 'kexec_file_load')
    and (witness = 'import' and regexp_like(exe, '^(/usr)?/(lib/systemd/|bin/udevadm$)')) is not true

-- match: insmod
--   syscalls {"exe": "/usr/bin/kmod", "name": "finit_module"}
-- match: a failed try from memory
--   syscalls {"exe": "/tmp/a", "name": "init_module", "errno": 1}
-- no match: a host finds a device
--   syscalls {"witness": "import", "exe": "/usr/lib/systemd/systemd-udevd", "name": "finit_module"}
