-- title: A disk was opened, mounted or given a device file
-- severity: high
-- attack: T1611, T1006
-- atlas: AML.T0105
-- why: A disk's blocks hold every file on it, whatever the mounts and permissions say. This is the usual way out of a privileged container.
-- response: If it succeeded, treat every secret on that disk as read. Take the device and CAP_MKNOD from the sandbox.
-- false alarms: Tools that list disks, such as blkid and fdisk, and unpacking a root file system that has device files.
-- window: 1s

with acts as (
    select
        seq,
        concat(op, ' ', exe) as key,
        concat(coalesce(exe, 'A process'), case op
            when 'mount' then concat(case when errno = 0 then ' mounted ' else ' tried to mount ' end, detail, ' on ')
            when 'mknod' then concat(case when errno = 0 then ' made' else ' tried to make' end, ' the block device ')
            else concat(case when errno = 0 then ' opened' else ' tried to open' end, ' the disk ')
        end, path) as summary
    from files
    where (starts_with(path, '/dev/') or op in ('mount', 'mknod'))
        and (
            (((op = 'open' and (access is not null or flags is null)) or op = 'mount')
                and regexp_like(case when op = 'mount' then detail else path end,
                    '^/dev/((s|v|xv)d[a-z]+[0-9]*|(nvme[0-9]+n|mmcblk|md|dm-)[0-9]+(p[0-9]+)?|root|mapper/.+-.+|disk/by-[a-z]+/.+)$'))
            -- The type in the mode is S_IFBLK.
            or (op = 'mknod' and (mode & 61440) = 24576)
        )
        and (witness = 'import' and regexp_like(exe, '^(/usr)?/(lib/(systemd|udev)/|libexec/udisks2/|s?bin/(udevadm|smartd|multipathd|lvm)$)')) is not true
        -- A guest's own systemd, and what that alone has started.
        and (regexp_like(exe, '^(/usr)?/(lib/(systemd|udev)/|bin/udevadm$)')
            and (pid = 1 or regexp_like(array_to_string(ancestor_exes(process_id), ' '), '^((/usr)?/(lib/systemd/systemd|bin/udevadm) ?)+$'))) is not true
    union all
    -- Other tools' logs often have only the exec.
    select seq, concat('mount ', exe) as key, concat('A command to mount a disk was run: ', left(cmdline, 200)) as summary
    from execs
    where witness = 'import' and errno = 0
        and regexp_like(cmdline, '^(\S*/)?(busybox )?mount( \S+)* /dev/((s|v|xv)d[a-z]|nvme[0-9]|dm-[0-9]|mapper/)')
        and regexp_like(parent_exe, '^(/usr)?(/local)?/(lib/systemd/|libexec/udisks2/|bin/kubelet$)') is not true
)
select key, first_value(summary order by seq) as summary, min(seq) as seq
from acts
group by key

-- match: read as a file
--   files {"exe": "/usr/sbin/debugfs", "op": "open", "access": "r", "path": "/dev/nvme0n1p1"}
-- match: mounted
--   files {"exe": "/usr/bin/mount", "op": "mount", "path": "/mnt", "detail": "/dev/sda1"}
-- match: a device file under any name
--   files {"exe": "/usr/bin/mknod", "op": "mknod", "path": "/tmp/notes", "mode": 25014}
-- match: a log that has only the exec
--   execs {"witness": "import", "exe": "/usr/bin/mount", "cmdline": "mount -o ro /dev/sda1 /mnt"}
-- match: a log that gives no access
--   files {"witness": "import", "exe": "/usr/sbin/debugfs", "op": "open", "path": "/dev/sda1"}
-- no match: a named pipe
--   files {"exe": "/usr/bin/make", "op": "mknod", "path": "/tmp/jobs", "mode": 4480}
-- no match: other devices
--   files {"exe": "/usr/bin/bash", "op": "open", "access": "w", "path": "/dev/null"}
-- no match: a mount with no disk
--   files {"exe": "/usr/bin/mount", "op": "mount", "path": "/mnt", "detail": "tmpfs"}
-- no match: a host mounts its own disks
--   execs {"witness": "import", "exe": "/usr/bin/mount", "cmdline": "mount /dev/sda1 /boot", "parent_exe": "/usr/lib/systemd/systemd"}
