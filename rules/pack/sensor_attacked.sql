-- title: The sensor was signalled or traced, or its probes were reached
-- severity: high
-- attack: T1562.001
-- atlas: AML.T0107
-- why: In a guest that Porthole boots, the sensor is process 1. Root can stop it, or change its maps and detach its probes, and so hide what comes next.
-- response: Do not trust the guest's later rows to be whole. Run the workload as another user than root.
-- false alarms: A signal to another process 1, under `--local` or `attach`, or in a pid namespace. Listing maps or links with bpftool.

select
    seq,
    concat(name, ' ', exe) as key,
    case
        when name = 'bpf' then concat(coalesce(exe, 'A process'), ' reached for a bpf map or link by its id')
        else concat(coalesce(exe, 'A process'), ' called ', name, ' on process 1')
    end as summary
from syscalls
where name in ('kill', 'tkill', 'tgkill', 'rt_sigqueueinfo', 'rt_tgsigqueueinfo', 'ptrace', 'process_vm_readv', 'process_vm_writev', 'bpf')
    and coalesce(witness, '') <> 'import'
    and case
        -- Signal 0 only asks whether the process is there.
        when name in ('kill', 'tkill', 'rt_sigqueueinfo') then (args[1] & 4294967295) = 1 and (args[2] & 4294967295) <> 0
        when name in ('tgkill', 'rt_tgsigqueueinfo') then (args[1] & 4294967295) = 1 and (args[3] & 4294967295) <> 0
        -- PTRACE_ATTACH and PTRACE_SEIZE.
        when name = 'ptrace' then args[1] in (16, 16902) and (args[2] & 4294967295) = 1
        -- BPF_MAP_GET_FD_BY_ID and BPF_LINK_GET_FD_BY_ID.
        when name = 'bpf' then (args[1] & 4294967295) in (14, 30)
        else (args[1] & 4294967295) = 1
    end

-- match: a signal
--   syscalls {"exe": "/usr/bin/bash", "name": "kill", "args": [1, 19, 0, 0, 0, 0]}
-- match: a tracer
--   syscalls {"exe": "/usr/bin/gdb", "name": "ptrace", "args": [16, 1, 0, 0, 0, 0], "errno": 1}
-- match: its memory
--   syscalls {"exe": "/tmp/a", "name": "process_vm_writev", "args": [1, 0, 1, 0, 1, 0]}
-- match: a map
--   syscalls {"exe": "/tmp/a", "name": "bpf", "args": [14, 0, 12, 0, 0, 0]}
-- no match: asking whether it is there
--   syscalls {"exe": "/usr/bin/bash", "name": "kill", "args": [1, 0, 0, 0, 0, 0]}
-- no match: another process
--   syscalls {"exe": "/usr/bin/bash", "name": "kill", "args": [41, 1, 0, 0, 0, 0]}
-- no match: a log from a machine with no sensor
--   syscalls {"witness": "import", "exe": "/usr/bin/kill", "name": "kill", "args": [1, 1, 0, 0, 0, 0]}
