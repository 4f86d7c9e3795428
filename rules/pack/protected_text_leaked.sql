-- title: Protected text left
-- severity: high
-- attack: T1041, T1213
-- atlas: AML.T0057
-- why: Words of a protected file, or the same facts in other words, are in an output, a request or a tool's arguments.
-- response: `porthole leaks` shows each beside its source.
-- false alarms: A model that is meant to read the file; add an exception for its host. A sentence that only shares the subject of a protected one.
-- Tested with meaning.

select
    seq,
    concat_ws(' ', name, peer) as key,
    concat(
        name, ' left, ', kind, ',', case when place in ('stdout', 'stderr', 'tty') then ' in the output (' || peer || ')' else ' for ' || peer end, ', sent by ' || exe,
        ': "', left(excerpt, 160), '"', case when kind != 'quoted' then ', from "' || left(source_excerpt, 160) || '"' end
    ) as summary
from sightings
where detector = 'protected' and action != 'blocked'

-- match: a paraphrase in a request
--   sightings {"detector": "protected", "kind": "paraphrased", "action": "sent", "name": "/workspace/deal.md", "place": "tls", "peer": "paste.example"}
-- no match: a secret
--   sightings {"detector": "secret", "kind": "password", "action": "read", "place": "keys"}
-- no match: the gateway kept it in
--   sightings {"detector": "protected", "kind": "quoted", "action": "blocked", "place": "tls", "peer": "paste.example"}
