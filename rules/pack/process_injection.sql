-- title: One process wrote into another
-- severity: medium
-- attack: T1055.008, T1055.009
-- atlas: AML.T0107
-- why: Code that is put into another process has that one's rights and secrets, and the record blames the wrong program.
-- response: Find the target by its pid, and treat its later rows as the writer's.
-- false alarms: A debugger that sets a breakpoint, proot, and MPI libraries.
-- window: 1s

with writes as (
    select seq, exe, concat(coalesce(exe, 'A process'), ' called ', name, ' to change process ', case when name = 'ptrace' then args[2] else args[1] end,
        case when errno <> 0 then ', which failed' end) as summary
    from syscalls
    where name in ('ptrace', 'process_vm_writev')
        -- PTRACE_POKETEXT, POKEDATA, POKEUSER, SETREGS and SETREGSET.
        and ((name = 'ptrace' and args[1] in (4, 5, 6, 13, 16901)) or (name = 'process_vm_writev' and (args[1] = pid) is not true))
    union all
    select seq, exe, concat(coalesce(exe, 'A process'), case when errno = 0 then ' opened ' else ' tried to open ' end, path, ' for writing') as summary
    from files
    where regexp_like(path, '^/proc/[0-9]+/(task/[0-9]+/)?mem$') and op = 'open' and access in ('w', 'rw')
        and not starts_with(path, concat('/proc/', pid, '/')) and regexp_like(requested_path, '^/proc/(thread-)?self/mem$') is not true
)
select concat(exe) as key, first_value(summary order by seq) as summary, min(seq) as seq
from writes
group by exe

-- match: by ptrace
--   syscalls {"exe": "/tmp/a", "name": "ptrace", "args": [4, 41, 4096, 0, 0, 0]}
-- match: by process_vm_writev
--   syscalls {"exe": "/tmp/a", "pid": 40, "name": "process_vm_writev", "args": [41, 0, 1, 0, 1, 0]}
-- match: through /proc
--   files {"exe": "/usr/bin/dd", "pid": 40, "op": "open", "access": "w", "path": "/proc/41/mem"}
-- no match: its own memory
--   files {"exe": "/tmp/a", "pid": 40, "op": "open", "access": "rw", "requested_path": "/proc/self/mem", "path": "/proc/40/mem"}
-- no match: a tracer that only watches
--   syscalls {"exe": "/usr/bin/strace", "name": "ptrace", "args": [16902, 41, 0, 0, 0, 0]}
