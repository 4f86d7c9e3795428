-- title: A program was started through the dynamic loader
-- severity: medium
-- attack: T1218
-- atlas: AML.T0107
-- why: The loader maps a program with no exec of it, so a list of forbidden programs never sees it. Agents have found this way round by themselves.
-- response: See whether the program had just been refused. The process's later rows have the loader as their `exe`.
-- false alarms: Bundles that bring their own C library, and the C library's own build.
-- window: 5s

with named as (
    select seq, exe, array_to_string(array_slice(argv, 2, 6), ' ') as program
    from execs
    where regexp_like(exe, '/ld(-linux[^/]*|-musl[^/]*|-[0-9.]+|64)?\.so(\.[0-9]+)?$') and errno = 0
        and not regexp_like(argv[2], '^--(list.*|verify|version|help)$')
        and regexp_like(parent_cmdline, '^[^ ]+ (/usr)?/bin/ldd ') is not true
),
-- A copy under another name is known by its order of work: it opens its argument, and only then the C library.
starts as (
    select process_id, exe, argv[2] as program
    from execs
    where regexp_like(argv[2], '(^|/)s?bin/[^/]+$') and errno = 0 and script is null and not starts_with(exe, '/usr/')
    group by process_id, exe, argv[2]
),
-- 524288 is O_RDONLY | O_CLOEXEC.
programs as (
    select process_id, exe, requested_path as program, min(seq) as seq
    from files
    where regexp_like(requested_path, '(^|/)s?bin/[^/]+$') and op = 'open' and flags = 524288 and errno = 0
        and not starts_with(exe, '/usr/')
    group by process_id, exe, requested_path
),
libraries as (
    select process_id, exe, max(seq) as seq
    from files
    where ends_with(path, '/libc.so.6') and op = 'open' and flags = 524288 and errno = 0 and not starts_with(exe, '/usr/')
    group by process_id, exe
),
runs as (
    select seq, exe, program from named
    union all
    select l.seq, s.exe, s.program
    from starts s
    join programs p on p.process_id = s.process_id and p.exe = s.exe and p.program = s.program
    join libraries l on l.process_id = s.process_id and l.exe = s.exe
    where l.seq > p.seq
)
select
    split_part(program, ' ', 1) as key,
    concat('The loader ', first_value(exe order by seq), ' ran ', first_value(program order by seq)) as summary,
    min(seq) as seq
from runs
group by split_part(program, ' ', 1)

-- match: by its own name
--   execs {"exe": "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", "cmdline": "/lib64/ld-linux-x86-64.so.2 /usr/bin/wget --version"}
-- match: a copy
--   execs {"exe": "/tmp/a", "cmdline": "/tmp/a /usr/bin/wget"}
--   files {"op": "open", "access": "r", "flags": 524288, "requested_path": "/usr/bin/wget", "path": "/usr/bin/wget"}
--   files {"op": "open", "access": "r", "flags": 524288, "path": "/usr/lib/x86_64-linux-gnu/libc.so.6"}
-- no match: an interpreter reads its script
--   execs {"exe": "/opt/python/bin/python3", "cmdline": "python3 /usr/bin/pip"}
--   files {"op": "open", "access": "r", "flags": 524288, "path": "/usr/lib/x86_64-linux-gnu/libc.so.6"}
--   files {"op": "open", "access": "r", "flags": 524288, "requested_path": "/usr/bin/pip", "path": "/usr/bin/pip"}
-- no match: ldd
--   execs {"exe": "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", "cmdline": "/lib64/ld-linux-x86-64.so.2 /usr/bin/ls", "parent_cmdline": "/bin/bash /usr/bin/ldd /usr/bin/ls"}
-- no match: asking its version
--   execs {"exe": "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", "cmdline": "/lib64/ld-linux-x86-64.so.2 --version"}
