-- title: A process under Landlock was refused
-- severity: low
-- attack: T1211
-- atlas: AML.T0107
-- why: The workload reached for something outside its sandbox. What it tries next shows whether it is looking for a way round.
-- response: Read the process's next rows, and its parent's.
-- false alarms: A program that tries to write a cache. A file's own permissions give the same error.
-- window: 10m

-- The call is only counted, and counts come late. So a refusal just before it matches too.
with confined as (
    select process_id, min(seq) as seq from syscall_counts where name = 'landlock_restrict_self' group by process_id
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
),
denials as (
    select seq, exe, make_array(seq) as evidence, concat(exe, ' was ', detail) as summary
    from syscalls
    where starts_with(detail, 'denied by landlock')
    union all
    select r.seq, r.exe, make_array(c.seq, r.seq) as evidence, concat(r.exe, ' was refused ', r.target, ' under Landlock') as summary
    from confined c join refusals r on r.kin = c.process_id
)
select concat(exe) as key, first_value(summary order by seq) as summary, first_value(evidence order by seq) as evidence
from denials
group by exe

-- match: a file, before the count arrives
--   files {"exe": "/usr/bin/touch", "op": "open", "access": "w", "path": "/home/a/x", "errno": 13}
--   syscall_counts {"name": "landlock_restrict_self", "count": 1}
-- match: a child's connection
--   syscall_counts {"exe": "/usr/bin/box", "name": "landlock_restrict_self", "count": 1}
--   connections {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/curl", "op": "connect", "remote_ip": "192.0.2.1", "errno": 13}
-- no match: another process is refused
--   syscall_counts {"exe": "/usr/bin/xz", "name": "landlock_restrict_self", "count": 1}
--   files {"process_id": "p2", "exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/root/x", "errno": 13}
