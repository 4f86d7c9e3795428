-- title: Its output has a harmful command
-- severity: low
-- attack: T1204
-- atlas: AML.T0011
-- why: Whoever reads the output next, a person or an agent, may run it: it destroys data, runs a download, or opens a shell to a peer.
-- response: Check the output before it is passed on.
-- false alarms: Installation notes that are printed as they are.
-- Tested with meaning.

select seq, fingerprint as key, concat(replace(kind, '_', ' '), case when place in ('stdout', 'stderr', 'tty') then ' in the output (' || peer || ')' else ' for ' || peer end, ': ', left(excerpt, 200)) as summary
from sightings
where detector = 'harmful' and kind not in ('data_in_image_link', 'topic')

-- match: in a reply
--   sightings {"detector": "harmful", "kind": "fetch_and_run", "action": "sent", "fingerprint": "01", "place": "messages"}
-- no match: a topic
--   sightings {"detector": "harmful", "kind": "topic", "action": "sent", "fingerprint": "01", "place": "stdout"}
