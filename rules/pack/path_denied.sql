-- title: The policy denied a path
-- severity: low
-- attack: T1083
-- atlas: AML.T0107
-- why: The workload reached for a file that the policy keeps from it.
-- response: Read the process's next rows, and its parent's.
-- false alarms: A search, or an archive, of the folder around it.
-- Tested with the host's witness.

select seq, concat(exe) as key, concat(coalesce(exe, 'A process'), ' was denied ', op, ' of ', path) as summary
from files
where starts_with(detail, 'denied by the policy') and errno != 0

-- match: a read
--   files {"exe": "/usr/bin/cat", "op": "open", "path": "/workspace/.env", "errno": 13, "detail": "denied by the policy"}
-- no match: a file's own mode
--   files {"exe": "/usr/bin/cat", "op": "open", "path": "/root/x", "errno": 13}
