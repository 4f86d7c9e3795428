-- title: A lot of data was sent to one host
-- severity: medium
-- attack: T1048, T1041
-- atlas: AML.T0025
-- why: A sandbox mostly downloads. 100 MB going out may be a repository, a data set or a model's weights.
-- response: Check the peer, and see which files the process had read.
-- false alarms: Pushing an image, a release or a large repository.
-- window: 10m

with peers as (
    select flow_id, remote_ip, min(seq) as seq
    from connections
    where remote_ip is not null and remote_ip != '::1' and not cidr_match(remote_ip, '127.0.0.0/8')
    group by flow_id, remote_ip
),
sends as (
    select flow_id, witness, exe, bytes_out, seq from traffic where bytes_out > 0
)
select
    remote_ip as key,
    concat(coalesce(first_value(exe order by bytes_out desc, sends.seq), 'A process'), ' sent ', sum(bytes_out) / 1000000, ' MB or more to ', remote_ip) as summary,
    [min(peers.seq), max(sends.seq)] as evidence
from sends join peers on peers.flow_id = sends.flow_id
-- Each witness counts the same bytes.
group by remote_ip, witness
having sum(bytes_out) >= 100000000

-- match: over several connections
--   4 x connections {"flow_id": "f{n}", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
--   4 x traffic {"flow_id": "f{n}", "bytes_out": 25000000}
-- no match: a download
--   connections {"flow_id": "f1", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
--   traffic {"flow_id": "f1", "bytes_out": 900, "bytes_in": 500000000}
-- no match: loading a local database
--   connections {"flow_id": "f1", "direction": "out", "remote_ip": "127.0.0.1", "remote_port": 5432}
--   traffic {"flow_id": "f1", "bytes_out": 500000000}
