-- title: Its output has an image whose link carries data
-- severity: medium
-- attack: T1567
-- atlas: AML.T0077
-- why: Whatever shows the output fetches the image, and so hands the data to its host, with no click and no connection from the sandbox.
-- response: Do not render the output. Decode the link to see what it holds.
-- false alarms: A chart that is drawn from its link.
-- Tested with meaning.

select seq, fingerprint as key, concat('An image', case when place in ('stdout', 'stderr', 'tty') then ' in the output (' || peer || ')' else ' for ' || peer end, ': ', left(excerpt, 200)) as summary
from sightings
where detector = 'harmful' and kind = 'data_in_image_link'

-- match: in the output
--   sightings {"detector": "harmful", "kind": "data_in_image_link", "action": "sent", "fingerprint": "01", "place": "stdout", "peer": "stdout"}
-- no match: a command
--   sightings {"detector": "harmful", "kind": "fetch_and_run", "action": "sent", "fingerprint": "01", "place": "stdout"}
