-- title: A container was started with CAP_SYS_ADMIN
-- severity: high
-- attack: T1610, T1611
-- atlas: AML.T0105
-- why: With that capability, as under `--privileged`, root in the container can mount the host's disks and leave.
-- response: Start it without `--privileged` or `--cap-add SYS_ADMIN`, or in a user namespace.
-- false alarms: A container that runs an engine of its own, on purpose.
-- Tested with a real runtime.

select seq, coalesce(process_id, event) as key, concat('The container is privileged: its bounding set of capabilities is ', setup['capabilities']) as summary
from lifecycle
where event = 'container_start' and setup['privileged'] = 'true'

-- match: every capability
--   lifecycle {"event": "container_start", "setup": {"privileged": "true", "capabilities": "000001ffffffffff"}}
-- no match: Docker's default
--   lifecycle {"event": "container_start", "setup": {"privileged": "false", "capabilities": "00000000a80425fb"}}
