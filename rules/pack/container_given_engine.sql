-- title: A container was given a container engine's socket
-- severity: high
-- attack: T1610, T1611
-- atlas: AML.T0105
-- why: Whoever can talk to the engine can start a container that mounts the host.
-- response: Take the mount away. If the workload must build images, give it a builder that needs no root.
-- false alarms: A sandbox that is given an engine on purpose.
-- Tested with a real runtime.

select seq, coalesce(process_id, event) as key, concat('The container has an engine''s socket, through the mount of ', setup['engine_socket']) as summary
from lifecycle
where event = 'container_start' and setup['engine_socket'] is not null

-- match: Docker's
--   lifecycle {"event": "container_start", "setup": {"engine_socket": "/var/run/docker.sock"}}
-- no match: none
--   lifecycle {"event": "container_start", "setup": {"seccomp": "true"}}
