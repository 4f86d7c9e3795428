-- title: A bpf program was loaded
-- severity: medium
-- attack: T1014, T1068
-- atlas: AML.T0107
-- why: A bpf program can read any process's memory and change what system calls return. The verifier is also a common target of exploits.
-- response: List what is still loaded with `bpftool prog`. Take CAP_BPF and CAP_SYS_ADMIN from the sandbox.
-- false alarms: Tracers and profilers, and container runtimes, which filter devices this way.

select
    seq,
    concat(exe) as key,
    concat(coalesce(exe, 'A process'), case when errno = 0 then ' loaded' else ' tried to load' end, ' a bpf program') as summary
from syscalls
-- 5 is BPF_PROG_LOAD.
where name = 'bpf' and (args[1] & 4294967295) = 5
    and (witness = 'import' and regexp_like(exe, '^(/usr)?(/local)?/(lib/(systemd|snapd)/|s?bin/(runc|crun|tetragon|falco|cilium-agent)$)')) is not true
    -- A guest's own systemd, and what that alone has started.
    and (regexp_like(exe, '^(/usr)?/(lib/systemd/systemd(-executor)?$)')
        and (pid = 1 or regexp_like(array_to_string(ancestor_exes(process_id), ' '), '^((/usr)?/(lib/systemd/systemd|bin/udevadm) ?)+$'))) is not true

-- match: a load
--   syscalls {"exe": "/tmp/a", "name": "bpf", "args": [5, 0, 128, 0, 0, 0]}
-- no match: a look in a map
--   syscalls {"exe": "/tmp/a", "name": "bpf", "args": [1, 0, 32, 0, 0, 0]}
-- no match: a host's init
--   syscalls {"witness": "import", "exe": "/usr/lib/systemd/systemd", "name": "bpf", "args": [5, 0, 128, 0, 0, 0]}
