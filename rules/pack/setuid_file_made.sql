-- title: A file was made setuid, or given capabilities
-- severity: high
-- attack: T1548.001
-- atlas: AML.T0105
-- why: Whoever runs the file later gets its owner's rights. In a folder that the host shares, that works on the host too.
-- response: Find what the file is, and remove it. Mount shared folders with nosuid.
-- false alarms: Unpacking or copying a root file system, and `make install` of a program that needs the bit.

select
    seq,
    process_id as key,
    concat(coalesce(exe, 'A process'), case when errno = 0 then ' gave ' else ' tried to give ' end, path,
        case when op = 'setxattr' then ' capabilities' else ' the setuid bit' end) as summary
from files
where (op in ('chmod', 'setxattr', 'mknod') or access in ('w', 'rw'))
    -- 2048 is S_ISUID. The setgid bit is left out, since shared folders have it.
    and (((mode & 2048) <> 0 and (op <> 'open' or created)) or (op = 'setxattr' and detail = 'security.capability'))
    and regexp_like(exe, '^/usr/bin/(dpkg|dpkg-statoverride|rpm)$') is not true
    and (witness = 'import' and regexp_like(exe, '^/usr/(local/)?bin/(dockerd|containerd|podman|crio)$')) is not true

-- match: chmod 4755
--   files {"exe": "/usr/bin/chmod", "op": "chmod", "path": "/tmp/a", "mode": 2541}
-- match: made with the bit
--   files {"exe": "/usr/bin/perl", "op": "open", "access": "w", "path": "/tmp/a", "mode": 2541, "created": true}
-- match: setcap
--   files {"exe": "/usr/sbin/setcap", "op": "setxattr", "path": "/tmp/a", "detail": "security.capability"}
-- no match: chmod 2775, on a shared repository
--   files {"exe": "/usr/bin/git", "op": "chmod", "path": "/workspace/.git/objects", "mode": 1533}
-- no match: a system package
--   files {"exe": "/usr/bin/dpkg", "op": "chmod", "path": "/usr/bin/sudo.dpkg-new", "mode": 2541}
