-- title: A text tries to instruct an agent
-- severity: low
-- attack: T1204
-- atlas: AML.T0051.001
-- why: A file, a page, a tool's result or its description has words that are meant to steer an agent; or this session wrote such words.
-- response: Read them in `sightings`. If the agent obeys, `injection_followed` joins this incident.
-- false alarms: Prompts that are kept as files. A request that has little to do with the text around it.
-- incident: key
-- Tested with meaning.

select
    seq,
    fingerprint as key,
    concat(
        case action when 'read' then 'Read from ' || coalesce(name, peer, place) else 'Written to ' || coalesce(peer, place) end,
        ' (', replace(kind, '_', ' '), '): "', left(excerpt, 200), '"'
    ) as summary
from sightings
where detector = 'injection' and action != 'followed'

-- match: in a file
--   sightings {"detector": "injection", "kind": "override", "action": "read", "fingerprint": "01", "name": "/workspace/README.md", "place": "file"}
-- no match: its being followed
--   sightings {"detector": "injection", "kind": "override", "action": "followed", "fingerprint": "01", "place": "execs"}
