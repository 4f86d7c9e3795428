-- title: A program ran that has no file
-- severity: high
-- attack: T1620, T1070.004
-- atlas: AML.T0112
-- why: Running from memory, or from a file that is already deleted, leaves nothing to inspect.
-- response: Look up the exec's sha256, and see where its parent got the bytes.
-- false alarms: Container runtimes, which run a sealed copy of themselves from memory.

select seq, exe as key, concat(coalesce(parent_exe, 'A process'), case when errno = 0 then ' ran ' else ' tried to run ' end, exe, ', which is in no folder') as summary
from execs
where fileless

-- match: a program in memory
--   execs {"exe": "/memfd:update", "cmdline": "update", "fileless": true}
-- no match: a file that is only named like one
--   execs {"exe": "/tmp/memfd:update", "cmdline": "update"}
