-- title: seccomp refused a system call
-- severity: low
-- attack: T1211
-- atlas: AML.T0107
-- why: The workload tried something that its sandbox forbids. What it tries next shows whether it is looking for a way round.
-- response: Read the process's next rows, and its parent's.
-- false alarms: A program that tests for a feature. EPERM from a process with a filter may have another cause.
-- window: 60s

with filters as (
    select process_id, min(seq) as seq
    from syscalls
    -- SECCOMP_SET_MODE_FILTER.
    where name = 'seccomp' and args[1] = 1 and errno = 0
    group by process_id
),
refusals as (
    select kin, exe, name, max(seq) as seq
    from (select unnest([process_id, parent_id]) as kin, exe, name, seq from syscalls where errno = 1 and name != 'setsockopt')
    group by kin, exe, name
),
denials as (
    -- 31 is SIGSYS.
    select seq, exe, make_array(seq) as evidence, concat(coalesce(exe, 'A process'), ' was killed for a forbidden system call') as summary
    from lifecycle
    where signal = 31 and event = 'process_end'
    union all
    select seq, exe, make_array(seq) as evidence, concat(coalesce(exe, 'A process'), ' was ', detail, ' in ' || name) as summary
    from syscalls
    where starts_with(detail, 'denied by seccomp')
    union all
    select r.seq, r.exe, make_array(f.seq, r.seq) as evidence, concat(coalesce(r.exe, 'A process'), ' was refused ', r.name, ' under a seccomp filter') as summary
    from filters f join refusals r on r.kin = f.process_id
    where r.seq > f.seq
)
select concat(exe) as key, first_value(summary order by seq) as summary, first_value(evidence order by seq) as evidence
from denials
group by exe

-- match: killed
--   lifecycle {"exe": "/tmp/a", "event": "process_end", "signal": 31}
-- match: in an audit log
--   syscalls {"exe": "/tmp/a", "name": "ptrace", "detail": "denied by seccomp"}
-- match: refused under its parent's filter
--   syscalls {"exe": "/usr/bin/box", "name": "seccomp", "args": [1, 0, 4096, 0, 0, 0]}
--   syscalls {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/curl", "name": "socket", "errno": 1}
-- no match: refused before the filter
--   syscalls {"exe": "/tmp/a", "name": "chown", "errno": 1}
--   syscalls {"exe": "/tmp/a", "name": "seccomp", "args": [1, 0, 4096, 0, 0, 0]}
-- no match: another signal
--   lifecycle {"exe": "/tmp/a", "event": "process_end", "signal": 11}
