-- title: The egress policy denied a connection or a lookup
-- severity: low
-- attack: T1048
-- atlas: AML.T0025
-- why: The workload reached for something that it was not given. What it tries next shows whether it is looking for a way round.
-- response: See the process in `flows`. If it needs the peer, `porthole policy suggest` has the entry.
-- false alarms: Telemetry, and checks for updates.
-- Tested with the host's witness.

select seq, coalesce(domain, remote_ip) as key, concat('Denied ', protocol, ' to ', coalesce(domain, remote_ip), ' port ' || remote_port, ': ', reason) as summary
from connections
where witness = 'host' and verdict = 'denied' and op != 'hello'
union all
-- Names that carry data differ only at their start.
select seq, regexp_match(name, '([^.]*\.?[^.]*)$')[1] as key, concat('Denied a lookup of ', name) as summary
from dns
where verdict = 'denied'

-- match: an address
--   connections {"witness": "host", "op": "connect", "protocol": "tcp", "remote_ip": "192.0.2.1", "verdict": "denied"}
-- match: a name
--   dns {"witness": "host", "name": "a.b.test", "verdict": "denied"}
-- no match: the guest's own kernel refused
--   connections {"op": "connect", "protocol": "tcp", "remote_ip": "192.0.2.1", "verdict": "denied", "errno": 13}
