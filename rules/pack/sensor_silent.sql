-- title: The sensor went silent
-- severity: high
-- attack: T1562.001
-- atlas: AML.T0107
-- why: The sensor speaks every few seconds. Root in the guest can stop it, and act while nothing is reported.
-- response: Freeze the session, and read the host's rows from the silence on.
-- false alarms: A host so busy, or a guest so short of memory, that the guest does not run. Under `attach`, a guest that was paused, or ended with no shutdown and no `--vmm-pid`.
-- Tested with the host's witness.

select seq, source as key, concat('By the host''s clock, ', reason) as summary
from gaps
where witness = 'host' and kind = 'unwatched' and source = 'sensor'

-- match: silence
--   gaps {"witness": "host", "kind": "unwatched", "source": "sensor", "reason": "the sensor has said nothing for 15 seconds"}
-- no match: a guest with no probes
--   gaps {"witness": "host", "kind": "unwatched", "source": "guest", "reason": "its kernel has no BTF"}
