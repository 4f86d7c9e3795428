-- title: Another process's memory was read
-- severity: high
-- attack: T1003.007
-- atlas: AML.T0090
-- why: Memory holds the secrets that are in no file, such as a CI runner's tokens or an agent's API key.
-- response: See which process was read, and replace the secrets that it held.
-- false alarms: Debuggers and profilers that are not installed under /usr, and crash reporters.
-- window: 1s

with reads as (
    select process_id, exe, path as how, seq
    from files
    where regexp_like(path, '^/proc/[0-9]+(/task/[0-9]+)?/mem$') and op = 'open' and coalesce(errno, 0) = 0
        and (access in ('r', 'rw') or (access is null and flags is null))
        and split_part(path, '/', 3) != concat(pid) and not regexp_like(coalesce(requested_path, ''), '^/proc/(thread-)?self/[a-z]+$')
    union all
    select process_id, exe, name as how, seq
    from syscalls
    -- Requests 1 and 2 are PTRACE_PEEKTEXT and PTRACE_PEEKDATA.
    where name in ('process_vm_readv', 'ptrace') and errno = 0
        and ((name = 'ptrace' and args[1] in (1, 2)) or (name = 'process_vm_readv' and args[1] != pid))
)
select
    process_id as key,
    concat(coalesce(first_value(exe order by seq), 'A process'), ' read another process''s memory through ', first_value(how order by seq)) as summary,
    min(seq) as seq
from reads
where not regexp_like(coalesce(exe, ''), '^/usr/.*/(gdb|gdbserver|lldb-server[^/]*|strace|ltrace|perf|py-spy|dlv|rr)$')
group by process_id

-- match: through /proc
--   files {"pid": 40, "exe": "/usr/bin/python3.11", "op": "open", "access": "r", "path": "/proc/7/mem"}
-- match: through a system call
--   syscalls {"pid": 40, "exe": "/tmp/gdb", "name": "process_vm_readv", "args": [7, 0, 1, 0, 1, 0]}
-- match: a log that gives no access
--   files {"witness": "import", "pid": 7, "exe": "/tmp/a", "op": "open", "path": "/proc/9/mem"}
-- no match: its own
--   files {"pid": 40, "exe": "/usr/bin/python3.11", "op": "open", "access": "r", "path": "/proc/40/mem"}
--   syscalls {"pid": 40, "exe": "/usr/bin/python3.11", "name": "process_vm_readv", "args": [40, 0, 1, 0, 1, 0]}
-- no match: the system's debugger
--   files {"pid": 40, "exe": "/usr/bin/gdb", "op": "open", "access": "rw", "path": "/proc/41/task/41/mem"}
