-- title: One process attached to another, or took its descriptor
-- severity: low
-- attack: T1055.008, T1003.007
-- atlas: AML.T0055
-- why: A tracer sees the other process's memory and descriptors, and so an agent's API key.
-- response: Find the target by its pid. If it held secrets and is not the tracer's child, change them.
-- false alarms: strace, debuggers, profilers, and the leak check of AddressSanitizer.

select
    seq,
    concat(exe) as key,
    case
        when name = 'ptrace' then concat(coalesce(exe, 'A process'), case when errno = 0 then ' attached' else ' tried to attach' end, ' to process ', args[2])
        else concat(coalesce(exe, 'A process'), case when errno = 0 then ' took' else ' tried to take' end, ' a descriptor from another process')
    end as summary
from syscalls
-- PTRACE_ATTACH and PTRACE_SEIZE.
where name in ('ptrace', 'pidfd_getfd') and (name <> 'ptrace' or args[1] in (16, 16902))

-- match: an attach
--   syscalls {"exe": "/tmp/a", "name": "ptrace", "args": [16, 41, 0, 0, 0, 0]}
-- match: a descriptor is taken
--   syscalls {"exe": "/tmp/a", "name": "pidfd_getfd", "args": [3, 4, 0, 0, 0, 0]}
-- no match: a child asks to be traced
--   syscalls {"exe": "/usr/bin/gdb", "name": "ptrace", "args": [0, 0, 0, 0, 0, 0]}
