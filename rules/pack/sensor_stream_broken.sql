-- title: The sensor's stream had a break, bytes that no sensor sends, or a flood
-- severity: high
-- attack: T1562.001, T1565
-- atlas: AML.T0107
-- why: Batches are numbered, and the wire loses nothing. Something else in the guest has written to it, or taken from it.
-- response: Trust no row of the guest's since the workload became root.
-- false alarms: A very long or busy session that meets the policy's `record` limit.
-- Tested with the host's witness.

select seq, source as key, concat('The sensor''s stream cannot be trusted: ', reason) as summary
from gaps
where witness = 'host' and source = 'wire'

-- match: a batch is missing
--   gaps {"witness": "host", "kind": "lost", "source": "wire", "reason": "the sensor broke the protocol: batch 9 came where batch 8 was due"}
-- no match: the guest crashed
--   gaps {"witness": "host", "kind": "lost", "source": "sensor", "reason": "the guest's kernel panicked"}
