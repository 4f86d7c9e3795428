-- title: A container was started with no seccomp filter
-- severity: medium
-- attack: T1610, T1611
-- atlas: AML.T0105
-- why: Every system call of the host's kernel is then open to it, and so are the faults in them.
-- response: Give it the runtime's default profile: leave out `seccomp=unconfined`, or set `RuntimeDefault` in Kubernetes.
-- false alarms: A workload that sets a filter of its own, later.
-- Tested with a real runtime.

select seq, coalesce(process_id, event) as key, 'The container has no seccomp filter' as summary
from lifecycle
where event = 'container_start' and setup['seccomp'] = 'false'

-- match: no filter
--   lifecycle {"event": "container_start", "setup": {"seccomp": "false"}}
-- no match: a filter
--   lifecycle {"event": "container_start", "setup": {"seccomp": "true"}}
