-- title: The VMM or one of its helpers did something that it has no reason to
-- severity: critical
-- attack: T1611
-- atlas: AML.T0105
-- why: Once a guest has booted, QEMU starts no program, opens no file and dials nobody. If it does, the guest may have broken out.
-- response: Kill the session, and treat the host as reached by whatever ran in it.
-- false alarms: A debugger that you attached. A file in use that is moved out of a share, on the host. Under `attach`, a snapshot or a new disk in a folder that the VMM was not using.
-- Tested with the host's witness.

select
    seq,
    concat_ws(' ', pid, op) as key,
    concat(coalesce(exe, 'A child of the VMM'), case op when 'traced' then ' was traced ' else concat(', on the host: ', op, ' ') end, detail) as summary
from vmm
where op != 'sample'

-- match: a file
--   vmm {"witness": "host", "exe": "/usr/bin/qemu-system-x86_64", "op": "open", "detail": "/home/a/.ssh/id_ed25519"}
-- no match: a sample
--   vmm {"witness": "host", "op": "sample", "detail": "QEMU"}
