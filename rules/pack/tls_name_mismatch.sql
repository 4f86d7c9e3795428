-- title: A TLS hello named another server than the one that was allowed
-- severity: high
-- attack: T1090.004
-- atlas: AML.T0025
-- why: Many sites share one address. A client that looks up an allowed name and then greets another reaches a site that is not allowed.
-- response: See the process in `flows`. On a tap, or in audit mode, the connection went on.
-- false alarms: A client that uses Encrypted Client Hello, or that is given a server name by hand.
-- Tested with the host's witness.

select
    seq,
    concat_ws(' ', domain, remote_ip) as key,
    concat('A connection to ', remote_ip, ' port ', remote_port, ' for ' || domain, case verdict when 'denied' then ' was reset: ' else ' went on, though ' end, reason) as summary
from connections
where witness = 'host' and op = 'hello' and reason is not null

-- match: another name
--   connections {"witness": "host", "op": "hello", "remote_ip": "192.0.2.1", "remote_port": 443, "domain": "b.test", "reason": "it is allowed for a.test, and its TLS hello names another server"}
-- no match: an address that is allowed for any name
--   connections {"witness": "host", "op": "hello", "remote_ip": "192.0.2.1", "remote_port": 443, "domain": "b.test"}
