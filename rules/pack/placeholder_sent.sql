-- title: A key's placeholder was sent elsewhere
-- severity: high
-- attack: T1552, T1041
-- atlas: AML.T0055, AML.T0057
-- why: The workload takes the placeholder for its key, and sent it to another peer or outside its header. Without the gateway, the key would have left.
-- response: The key is safe. Find what made the workload send it: `porthole show --why` with the row.
-- false alarms: A client that sends its key to a second host of its service, or in another header; name that in the policy's `hosts` or `header`. An agent that shows its environment to a model.
-- Tested with the gateway.

select
    seq,
    concat_ws(' ', fingerprint, peer) as key,
    concat('The placeholder', ' for ' || name, ' went', ' as ' || nullif(encoding, 'plain'), ' to ', peer, ', outside the header and the hosts that its key is for', ', sent by ' || exe) as summary
from sightings
where kind = 'placeholder' and action = 'sent' and not expected and place not in ('stdout', 'stderr', 'tty')

-- match: to another host
--   sightings {"detector": "secret", "action": "sent", "kind": "placeholder", "name": "API_KEY", "fingerprint": "0123456789", "place": "tls", "peer": "203.0.113.9:443", "expected": false}
-- no match: in its header, to its host
--   sightings {"detector": "secret", "action": "sent", "kind": "placeholder", "place": "tls", "peer": "api.example.org:443", "expected": true}
-- no match: printed
--   sightings {"detector": "secret", "action": "sent", "kind": "placeholder", "place": "stdout", "peer": "stdout", "expected": false}
