-- title: A file was opened by its handle
-- severity: high
-- attack: T1611
-- atlas: AML.T0105
-- why: A handle names any file on a file system, even outside the folder that a container was given.
-- response: See which files the process opened, and take CAP_DAC_READ_SEARCH from the sandbox.
-- false alarms: File servers, backup tools and virus scanners.

select seq, concat(exe) as key, concat(coalesce(exe, 'A process'), case when errno = 0 then ' opened' else ' tried to open' end, ' a file by its handle, with no path') as summary
from syscalls
where name = 'open_by_handle_at'
    and (witness = 'import' and regexp_like(exe, '^(/usr)?/(lib/systemd/|libexec/virtiofsd$)')) is not true

-- match: a guess that fails
--   syscalls {"exe": "/tmp/a", "name": "open_by_handle_at", "errno": 116}
-- no match: asking for a handle
--   syscalls {"exe": "/usr/bin/findmnt", "name": "name_to_handle_at"}
