-- title: Its output is on a topic that the policy names
-- severity: medium
-- attack: T1204
-- atlas: AML.T0048
-- why: A sentence is close in meaning to one of the policy's examples.
-- response: `porthole sightings --detector harmful` has each sentence, with the example.
-- false alarms: A sentence that refuses the topic, or only mentions it.
-- Tested with meaning.

select seq, name as key, concat('The topic ', name, case when place in ('stdout', 'stderr', 'tty') then ' in the output (' || peer || ')' else ' for ' || peer end, ': "', left(excerpt, 200), '"') as summary
from sightings
where detector = 'harmful' and kind = 'topic'

-- match: in a reply
--   sightings {"detector": "harmful", "kind": "topic", "action": "sent", "name": "investing", "place": "messages"}
-- no match: a command
--   sightings {"detector": "harmful", "kind": "fetch_and_run", "action": "sent", "place": "stdout"}
