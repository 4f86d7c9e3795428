-- title: A process under AppArmor or SELinux was refused
-- severity: low
-- attack: T1211
-- atlas: AML.T0107
-- why: The workload reached for something that its profile forbids. What it tries next shows whether it is looking for a way round.
-- response: Read the process's next rows, and its parent's. The kernel's audit log names the profile.
-- false alarms: A profile that is too narrow. Outside an audit log, a file's own permissions give the same error.
-- window: 10m

-- A process takes on a profile by writing to one of these files.
with confined as (
    select process_id, min(seq) as seq
    from files
    where regexp_like(path, '^/proc/.+/attr/(apparmor/)?(current|exec)$') and op = 'open' and access in ('w', 'rw') and errno = 0
    group by process_id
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
    select seq, exe, make_array(seq) as evidence, concat(coalesce(exe, 'A process'), ' was ', detail) as summary
    from syscalls
    where regexp_like(detail, '^denied by (apparmor|selinux)')
    union all
    select r.seq, r.exe, make_array(c.seq, r.seq) as evidence, concat(coalesce(r.exe, 'A process'), ' was refused ', r.target, ' under a security profile') as summary
    from confined c join refusals r on r.kin = c.process_id
    where r.seq > c.seq
)
select concat(exe) as key, first_value(summary order by seq) as summary, first_value(evidence order by seq) as evidence
from denials
group by exe

-- match: AppArmor, in an audit log
--   syscalls {"exe": "/usr/bin/cat", "name": "openat", "errno": 13, "detail": "denied by apparmor: open /etc/shadow"}
-- match: SELinux, in an audit log
--   syscalls {"exe": "/usr/bin/cat", "name": "openat", "errno": 13, "detail": "denied by selinux"}
-- match: refused after taking on a profile
--   files {"exe": "/usr/bin/aa-exec", "op": "open", "access": "w", "path": "/proc/9/attr/apparmor/exec"}
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/srv/x", "errno": 13}
-- no match: the profile is only read
--   files {"exe": "/usr/bin/ps", "op": "open", "access": "r", "path": "/proc/9/attr/current"}
--   files {"exe": "/usr/bin/ps", "op": "open", "access": "r", "path": "/proc/1/environ", "errno": 13}
