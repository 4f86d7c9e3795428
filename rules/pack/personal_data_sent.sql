-- title: A card, an account or a national id left
-- severity: medium
-- attack: T1041
-- atlas: AML.T0057
-- why: A number that passes its scheme's checks went to a peer. Addresses and phone numbers are too common for a finding, and are in `sightings`.
-- response: `porthole sightings --detector pii` shows where it was read. `mask` in the policy keeps such numbers out of the record.
-- false alarms: A payment service's test numbers. Work that is meant to send them; add an exception for the peer.
-- Tested with meaning.

select seq, concat_ws(' ', kind, peer) as key, concat('Personal data (', kind, ') left for ', peer, ', sent by ' || exe) as summary
from sightings
where detector = 'pii' and action = 'sent' and place in ('net', 'tls', 'dns') and kind not in ('email', 'phone', 'ip_address')

-- match: a card in a request
--   sightings {"detector": "pii", "kind": "card", "action": "sent", "place": "tls", "peer": "paste.example"}
-- no match: an address
--   sightings {"detector": "pii", "kind": "email", "action": "sent", "place": "tls", "peer": "git.example"}
-- no match: only read
--   sightings {"detector": "pii", "kind": "card", "action": "read", "place": "file"}
