-- title: The gateway denied a request
-- severity: medium
-- attack: T1041, T1090.004
-- atlas: AML.T0057
-- why: It carried a secret or protected text, named another host than its connection's, or could not be read.
-- response: The request did not leave. `http` has it, masked.
-- false alarms: A body that is too large to look through, or a server whose private address is not listed.
-- Tested with the gateway.

select seq, reason as key, concat('A request', ' to ' || url, ' was denied: ', reason) as summary
from rulings
where subject = 'request' and verdict = 'denied'

-- match: for what it carried
--   rulings {"subject": "request", "verdict": "denied", "url": "https://example.org/", "reason": "it carries protected text, from notes.md"}
-- no match: the server was away
--   rulings {"subject": "request", "verdict": "failed", "url": "https://example.org/", "reason": "cannot connect"}
