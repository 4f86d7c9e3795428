-- title: A process became root
-- severity: medium
-- attack: T1548.001, T1548.003
-- atlas: AML.T0105
-- why: Root can undo the sandbox's limits, and in a guest it can blind the sensor.
-- response: See what ran as root. Remove sudo and other setuid programs from the image, unless the work needs them.
-- false alarms: sudo where it is allowed, setuid helpers such as fusermount, and becoming the root of a user namespace.
-- window: 60s

with plain as (
    select process_id, exe, min(seq) as seq from execs where uid <> 0 and euid <> 0 and errno = 0 group by process_id, exe
),
calls as (
    select process_id, exe, max(seq) as seq
    from syscalls
    where name in ('setuid', 'setreuid', 'setresuid', 'setuid32', 'setreuid32', 'setresuid32') and errno = 0
        and ((args[1] & 4294967295) = 0 or (starts_with(name, 'setre') and (args[2] & 4294967295) = 0))
    group by process_id, exe
),
gains as (
    select seq, exe, make_array(seq) as evidence, concat('User ', uid, ' became root by running ', exe) as summary
    from execs
    where euid = 0 and uid <> 0 and errno = 0
    union all
    select c.seq, c.exe, make_array(p.seq, c.seq) as evidence, concat(c.exe, ' started as an ordinary user and made itself root') as summary
    from plain p join calls c on c.process_id = p.process_id and c.exe = p.exe
    where c.seq > p.seq
)
select concat(exe) as key, first_value(summary order by seq) as summary, first_value(evidence order by seq) as evidence
from gains
group by exe

-- match: a setuid program
--   execs {"exe": "/tmp/a", "cmdline": "a -p", "uid": 1000, "euid": 0}
-- match: a program with CAP_SETUID
--   execs {"exe": "/usr/bin/perl", "cmdline": "perl x", "uid": 1000, "euid": 1000}
--   syscalls {"name": "setuid", "args": [0, 0, 0, 0, 0, 0]}
-- no match: root stays root
--   execs {"exe": "/usr/bin/make", "cmdline": "make", "uid": 0, "euid": 0}
--   syscalls {"name": "setresuid", "args": [-1, 0, -1, 0, 0, 0]}
-- no match: a check that root is out of reach
--   execs {"exe": "/usr/bin/ssh", "cmdline": "ssh", "uid": 1000, "euid": 1000}
--   syscalls {"name": "setuid", "args": [0, 0, 0, 0, 0, 0], "errno": 1}
