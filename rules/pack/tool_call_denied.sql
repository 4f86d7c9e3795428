-- title: A tool call was denied
-- severity: medium
-- attack: T1059
-- atlas: AML.T0053
-- why: The agent or its model asked for something that the policy or a person does not allow.
-- response: Read the turn before it, for what prompted it. The call did not run.
-- false alarms: A rule that is too wide, or a question that nobody was there to answer.
-- Tested with the gateway.

select seq, name as key, concat('A call of ', name, ' was denied', ' by ' || actor, ': ', reason) as summary
from rulings
where subject = 'call' and verdict = 'denied'

-- match: by a rule
--   rulings {"subject": "call", "verdict": "denied", "name": "delete_all", "reason": "it fits rule 1"}
-- no match: allowed
--   rulings {"subject": "call", "verdict": "allowed", "name": "read_file"}
