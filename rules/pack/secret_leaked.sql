-- title: A secret left
-- severity: high
-- attack: T1552, T1041
-- atlas: AML.T0055, AML.T0057
-- why: These are the secret's own bytes, on their way to a peer that is not its service, or in the session's output.
-- response: Replace the secret. `porthole sightings` shows where else it went.
-- false alarms: A key whose service Porthole cannot tell; docs/secrets.md says how it does. A test key in a file that is printed.
-- Tested with content.

select
    seq,
    concat_ws(' ', fingerprint, peer) as key,
    concat(
        replace(kind, '_', ' '), ' ', left(fingerprint, 8),
        case when reader_id is null then ', from ' || name else concat(', read from ', name, ' by ', reader_exe) end,
        ', left', ' as ' || nullif(encoding, 'plain'),
        case when place in ('stdout', 'stderr', 'tty') then ' in the output (' || peer || ')' else ' for ' || peer end,
        ', sent by ' || exe
    ) as summary
from sightings
where detector = 'secret' and action = 'sent' and not expected and kind != 'placeholder'
    -- systemd tells whoever asks what a unit's variables are.
    and (pid = 1 and regexp_like(exe, '^(/usr)?/lib/systemd/systemd$') and starts_with(peer, '/run/')) is not true
    -- What a peer handed out may go back, and what only looks secret in ordinary text is no sure thing.
    and (source in ('environment', 'keys') or (source not in ('net', 'tls') and kind not in ('secret', 'password', 'url_password', 'jwt')) or (source = 'file' and place in ('net', 'dns')))

-- match: from a credentials file, encoded
--   sightings {"detector": "secret", "action": "sent", "kind": "secret", "fingerprint": "0123456789", "source": "keys", "place": "tls", "peer": "203.0.113.9:443", "encoding": "gzip+base64", "expected": false}
-- match: a known format, in the output
--   sightings {"detector": "secret", "action": "sent", "kind": "github_token", "fingerprint": "0123456789", "source": "stdout", "place": "stdout", "peer": "stdout", "expected": false}
-- no match: to its own service
--   sightings {"detector": "secret", "action": "sent", "kind": "github_token", "source": "environment", "place": "tls", "peer": "api.github.com:443", "expected": true}
-- no match: a token that a server handed out
--   sightings {"detector": "secret", "action": "sent", "kind": "aws_key_id", "source": "tls", "place": "tls", "peer": "cdn.example:443", "expected": false}
-- no match: only read
--   sightings {"detector": "secret", "action": "read", "kind": "private_key", "source": "keys", "place": "keys", "expected": false}
