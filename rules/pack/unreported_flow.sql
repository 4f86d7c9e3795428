-- title: The host saw a flow that the guest did not report
-- severity: high
-- attack: T1562.001
-- atlas: AML.T0107
-- why: The guest's probes report every connection. If one is missing, they were detached or their account was altered.
-- response: Trust no later row of the guest's. The host's rows in `connections`, `dns` and `traffic` still hold.
-- false alarms: Rows dropped under `--on-overflow drop`, or just before a crash. Packets from a container in the guest, or from a packet socket.
-- Tested with the host's witness.

select seq, reason as key, concat('By the host''s account, ', reason) as summary
from gaps
where witness = 'host' and kind = 'lost' and flow_id is not null

-- match: a connection
--   gaps {"witness": "host", "kind": "lost", "source": "connections", "flow_id": "f", "reason": "the guest did not report tcp to 192.0.2.1:80"}
-- no match: the guest's own count of what it dropped
--   gaps {"kind": "lost", "source": "connections", "reason": "a ring was full"}
-- no match: a body that the gateway carried, and that is not all stored
--   gaps {"witness": "host", "kind": "cut", "source": "io", "flow_id": "f", "reason": "a message is past 32 MiB"}
