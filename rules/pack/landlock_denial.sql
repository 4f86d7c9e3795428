-- title: A process under Landlock was refused
-- severity: low
-- attack: T1211
-- atlas: AML.T0107
-- why: The workload reached for something outside its sandbox. What it tries next shows whether it is looking for a way round.
-- response: Read the process's next rows, and its parent's.
-- false alarms: A program that tries to write a cache. A file's own permissions give the same error.
-- window: 10m

with confined as (
    select process_id, min(seq) as seq from syscalls where name = 'landlock_restrict_self' and errno = 0 group by process_id
),
refusals as (
    select kin, exe, max(seq) as seq, last_value(target order by seq) as target
    from (
        -- 13 is EACCES.
        select unnest([process_id, parent_id]) as kin, exe, seq, path as target from files where errno = 13
        union all
        select unnest([process_id, parent_id]) as kin, exe, seq, exe as target from execs where errno = 13
        union all
        select unnest([process_id, parent_id]) as kin, exe, seq, coalesce(socket_path, remote_ip) as target from connections where errno = 13
    )
    group by kin, exe
)
select
    concat(r.exe) as key,
    concat(coalesce(r.exe, 'A process'), ' was refused ', first_value(r.target order by r.seq), ' under Landlock') as summary,
    make_array(first_value(c.seq order by r.seq, c.seq), min(r.seq)) as evidence
from confined c join refusals r on r.kin = c.process_id
where r.seq > c.seq
group by r.exe

-- match: a file
--   syscalls {"exe": "/usr/bin/box", "name": "landlock_restrict_self"}
--   files {"exe": "/usr/bin/touch", "op": "open", "access": "w", "path": "/home/a/x", "errno": 13}
-- match: a child's connection
--   syscalls {"exe": "/usr/bin/box", "name": "landlock_restrict_self"}
--   connections {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/curl", "op": "connect", "remote_ip": "192.0.2.1", "errno": 13}
-- no match: refused before it was confined
--   files {"exe": "/usr/bin/xz", "op": "open", "access": "r", "path": "/root/x", "errno": 13}
--   syscalls {"exe": "/usr/bin/xz", "name": "landlock_restrict_self"}
-- no match: the kernel has no Landlock
--   syscalls {"exe": "/usr/bin/xz", "name": "landlock_restrict_self", "errno": 38}
--   files {"exe": "/usr/bin/xz", "op": "open", "access": "r", "path": "/root/x", "errno": 13}
-- no match: another process is refused
--   syscalls {"exe": "/usr/bin/xz", "name": "landlock_restrict_self"}
--   files {"process_id": "p2", "exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/root/x", "errno": 13}
