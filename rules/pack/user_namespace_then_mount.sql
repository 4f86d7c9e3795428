-- title: A user namespace was made, and then a mount
-- severity: medium
-- attack: T1068, T1611
-- atlas: AML.T0105
-- why: In a user namespace anyone has root's capabilities, and so reaches file system code that many kernel exploits need. A mount can also hide a policy's files.
-- response: See what was mounted where. Forbid user namespaces, unless the work needs them.
-- false alarms: Rootless containers, and sandboxes other than the system's bubblewrap.
-- window: 60s

with spaces as (
    select process_id, exe, min(seq) as seq
    from syscalls
    -- CLONE_NEWUSER. The flags of clone3 are not in the record.
    where name in ('unshare', 'clone') and (args[1] & 268435456) <> 0 and errno = 0 and coalesce(exe, '') <> '/usr/bin/bwrap'
    group by process_id, exe
),
mounts as (
    select kin, max(seq) as seq, last_value(path order by seq) as path
    from (
        select unnest([process_id, parent_id]) as kin, seq, path
        from files
        -- A change of propagation alone mounts nothing.
        where op = 'mount' and (coalesce(flags, 0) & 1966080) = 0
    )
    group by kin
)
select
    concat(s.exe) as key,
    concat(coalesce(s.exe, 'A process'), ' made a user namespace, and a mount on ', first_value(m.path order by m.seq), ' followed') as summary,
    make_array(first_value(s.seq order by m.seq, s.seq), min(m.seq)) as evidence
from spaces s join mounts m on m.kin = s.process_id
where m.seq > s.seq
group by s.exe

-- match: in one process
--   syscalls {"exe": "/tmp/a", "name": "unshare", "args": [268566528, 0, 0, 0, 0, 0]}
--   files {"exe": "/tmp/a", "op": "mount", "path": "/tmp/m", "detail": "overlay", "flags": 0}
-- match: in its child
--   syscalls {"exe": "/usr/bin/unshare", "name": "unshare", "args": [268566528, 0, 0, 0, 0, 0]}
--   files {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/mount", "op": "mount", "path": "/tmp/m", "flags": 0}
-- no match: a mount namespace alone
--   syscalls {"exe": "/usr/bin/unshare", "name": "unshare", "args": [131072, 0, 0, 0, 0, 0]}
--   files {"exe": "/usr/bin/mount", "op": "mount", "path": "/tmp/m", "flags": 0}
-- no match: bubblewrap
--   syscalls {"exe": "/usr/bin/bwrap", "name": "clone", "args": [268566545, 0, 0, 0, 0, 0]}
--   files {"process_id": "p2", "parent_id": "p1", "op": "mount", "path": "/tmp", "flags": 0}
