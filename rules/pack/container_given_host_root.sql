-- title: A container was given the host's root folder
-- severity: high
-- attack: T1610, T1611
-- atlas: AML.T0105
-- why: Read-only, it shows every key on the host. Writable, it is the host.
-- response: Mount only the folders that the workload needs.
-- false alarms: A monitoring agent that reads the host on purpose.
-- Tested with a real runtime.

select seq, coalesce(process_id, event) as key, concat('The container has the host''s root, through the mount of ', setup['host_root']) as summary
from lifecycle
where event = 'container_start' and setup['host_root'] is not null

-- match: at /host
--   lifecycle {"event": "container_start", "setup": {"host_root": "/host"}}
-- no match: none
--   lifecycle {"event": "container_start", "setup": {"seccomp": "true"}}
