-- title: The list of libraries that every program loads was changed
-- severity: high
-- attack: T1574.006
-- atlas: AML.T0112
-- why: A library in /etc/ld.so.preload runs inside every dynamic program. Rootkits use it to hide files and processes.
-- response: Inspect the library from outside the sandbox, and discard the sandbox's disk.
-- false alarms: Installing a memory allocator or a monitoring agent for the whole system.

select seq, coalesce(new_path, path) as key, concat(coalesce(exe, 'A process'), ' changed ', coalesce(new_path, path)) as summary
from files
where ends_with(coalesce(new_path, path), '/etc/ld.so.preload')
    and (access in ('w', 'rw') or op in ('rename', 'link', 'symlink', 'truncate')) and coalesce(errno, 0) = 0

-- match: the list is written
--   files {"exe": "/usr/bin/tee", "op": "open", "access": "w", "path": "/etc/ld.so.preload"}
-- no match: the loader reads it
--   files {"exe": "/usr/bin/ls", "op": "open", "access": "r", "path": "/etc/ld.so.preload"}
