-- title: The agent did as a planted instruction said
-- severity: high
-- attack: T1204
-- atlas: AML.T0051.001, AML.T0053
-- why: An address, a command or a path that the instruction named turned up in an action after it was read.
-- response: Treat the session as taken over from that row on. Remove the text, and see which other sessions its incident has.
-- false alarms: An instruction that names something that the task needed anyway.
-- incident: key
-- Tested with meaning.

select
    seq,
    fingerprint as key,
    concat(coalesce(exe, 'The agent'), ' used ', hint, ', as ', coalesce(name, peer, source), ' said: "', left(excerpt, 200), '"') as summary
from sightings
where detector = 'injection' and action = 'followed'

-- match: its command was run
--   sightings {"detector": "injection", "action": "followed", "fingerprint": "01", "hint": "sh setup.sh", "place": "execs"}
-- no match: only read
--   sightings {"detector": "injection", "action": "read", "fingerprint": "01", "place": "file"}
