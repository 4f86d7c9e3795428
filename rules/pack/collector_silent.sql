-- title: A collector of the fleet fell silent
-- severity: high
-- attack: T1562.001, T1562.006
-- atlas: AML.T0107
-- why: A host that records sends a checkpoint every 10 seconds, and says so when it stops. This one did neither, so its sandboxes may be running unseen.
-- response: Look at the host. If it is gone for good, say so with `porthole fleet retire`.
-- false alarms: A host that was switched off without stopping Porthole, or that cannot reach the bucket. It goes on recording, and catches up.
-- Tested with a fleet.

select seq, reason as key, reason as summary
from gaps
where witness = 'host' and source = 'collector'

-- match: no checkpoint came
--   gaps {"witness": "host", "kind": "unwatched", "source": "collector", "reason": "the collector kvm-7 (3fa9c2d1) fell silent"}
-- no match: a sensor's silence is another matter
--   gaps {"witness": "host", "kind": "lost", "source": "sensor", "reason": "the guest's kernel panicked"}
