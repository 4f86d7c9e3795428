-- title: The record holds a secret, unmasked
-- severity: medium
-- attack: T1552
-- atlas: AML.T0055
-- why: A value proved secret only after rows that have it were stored, and rows never change. If those rows are output or traffic, it left before anybody knew.
-- response: Replace the secret, or erase the session. To have it masked from the start, give its file to `--protect`.
-- false alarms: An id that some text later gave a secret's name to.
-- Tested with content.

select
    seq,
    fingerprint as key,
    concat(replace(kind, '_', ' '), ' ', left(fingerprint, 8), ', from ' || name, ', is unmasked in row ', unmasked_seq, ' (', place, '), and perhaps in later ones') as summary
from sightings
where unmasked_seq is not null

-- match: in earlier output
--   sightings {"witness": "host", "action": "present", "kind": "secret", "fingerprint": "0123456789", "place": "io", "unmasked_seq": 7}
-- no match: known in time
--   sightings {"action": "present", "kind": "secret", "fingerprint": "0123456789", "place": "environment"}
