-- title: Another process's environment was read
-- severity: medium
-- attack: T1003.007, T1552.001
-- atlas: AML.T0055, AML.T0090
-- why: An agent's own process holds API keys in its environment, even when it keeps them from its tools.
-- response: See whose environment it was, and replace the keys in it if the reader's output reached a model or the network.
-- false alarms: Process monitors, and scripts that read process 1's environment to see whether they are in a container.

select seq, concat_ws(' ', parent_id, exe) as key, concat(coalesce(exe, 'A process'), ' read ', path) as summary
from files
where regexp_like(path, '^/proc/[0-9]+(/task/[0-9]+)?/environ$') and op = 'open' and coalesce(errno, 0) = 0
    and split_part(path, '/', 3) != concat(pid) and not regexp_like(coalesce(requested_path, ''), '^/proc/(thread-)?self/[a-z]+$')
    and not regexp_like(coalesce(exe, ''), '^/usr/(bin/(ps|pgrep|pkill|top|htop|systemctl|systemd-[a-z-]+)$|lib/systemd/)')

-- match: the parent's
--   files {"pid": 40, "exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/proc/7/environ"}
-- match: a log that gives no outcome
--   files {"witness": "import", "pid": 7, "exe": "/usr/bin/cat", "op": "open", "path": "/proc/9/environ", "errno": null}
-- no match: its own
--   files {"pid": 40, "exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/proc/40/environ"}
-- no match: its own, in a pid namespace
--   files {"pid": 40, "exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/proc/2/environ", "requested_path": "/proc/self/environ"}
