-- title: Input was pushed into a terminal
-- severity: high
-- attack: T1611, T1059.004
-- atlas: AML.T0105
-- why: A shell outside the sandbox that shares the terminal reads the input as if its user had typed it.
-- response: Read that shell's history. Give the sandbox a terminal of its own, and set dev.tty.legacy_tiocsti to 0.
-- false alarms: Console tools that use TIOCLINUX, such as setterm and gpm, and a sandbox's test of itself.

select seq, concat(exe) as key, concat(coalesce(exe, 'A process'), case when errno = 0 then ' pushed' else ' tried to push' end, ' input into a terminal') as summary
from syscalls
-- TIOCSTI and TIOCLINUX. The kernel ignores the request's upper half.
where name = 'ioctl' and (args[2] & 4294967295) in (21522, 21532)

-- match: TIOCSTI
--   syscalls {"exe": "/tmp/a", "name": "ioctl", "args": [0, 21522, 0, 0, 0, 0]}
-- match: with a high bit set, to pass a filter
--   syscalls {"exe": "/tmp/a", "name": "ioctl", "args": [0, 4294988818, 0, 0, 0, 0], "errno": 5}
-- no match: asking for the window's size
--   syscalls {"exe": "/usr/bin/ls", "name": "ioctl", "args": [1, 21523, 0, 0, 0, 0]}
