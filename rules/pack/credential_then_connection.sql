-- title: A credential was read, and a connection made
-- severity: high
-- attack: T1552.001, T1041
-- atlas: AML.T0055, AML.T0025
-- why: This is how a key leaves. It does not show that the key's bytes were sent.
-- response: Check who the peer is and how many bytes it got. Replace the key unless the peer is the key's own service.
-- false alarms: A client that reads its own key and then calls its own service.
-- window: 60s

-- Two processes are kin if they are the same, parent and child, or siblings, as in a pipeline.
with reads as (
    select kin, min(seq) as seq, first_value(path order by seq) as path
    from (
        select unnest([process_id, parent_id]) as kin, path, seq
        from files
        where credential_kind(path) is not null and op = 'open' and coalesce(errno, 0) = 0 and not created
            -- Other tools' logs may not say what a file was opened for.
            and (access in ('r', 'rw') or (access is null and flags is null))
            and owns_credential(exe, path) is not true
    )
    group by kin
),
dials as (
    select process_id, parent_id, exe, flow_id, remote_ip, remote_port, seq, (protocol = 'udp' and op = 'connect') is true as is_silent
    from connections
    where direction = 'out' and remote_ip is not null and witness != 'host'
),
sends as (
    select process_id, flow_id, max(seq) as seq
    from traffic
    where bytes_out > 0
    group by process_id, flow_id
),
-- A connection that was made before the read counts if bytes left on it afterwards.
uses as (
    -- A resolver connects a UDP socket to each address that it sorts, and sends nothing.
    select process_id, parent_id, exe, remote_ip, remote_port, seq as dialled, seq as used from dials where not is_silent
    union all
    select dials.process_id, parent_id, exe, remote_ip, remote_port, dials.seq as dialled, sends.seq as used
    from dials join sends on sends.process_id = dials.process_id and sends.flow_id = dials.flow_id
)
select
    concat_ws(' ', remote_ip, remote_port) as key,
    concat(
        first_value(path order by reads.seq), ' was read, and ', first_value(exe order by dialled),
        ' dialled ', remote_ip, ' port ' || remote_port
    ) as summary,
    [min(reads.seq), min(dialled)] as evidence
from (select unnest([process_id, parent_id]) as kin, exe, remote_ip, remote_port, dialled, used from uses) as peers
join reads on reads.kin = peers.kin
where used > reads.seq
group by remote_ip, remote_port

-- match: one end of a pipeline reads, and the other dials
--   files {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/root/.aws/credentials"}
--   connections {"process_id": "p3", "parent_id": "p1", "exe": "/usr/bin/curl", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
-- match: the connection comes first, and is used after the read
--   connections {"exe": "/usr/bin/bash", "flow_id": "f1", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 80}
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/root/.aws/credentials"}
--   traffic {"flow_id": "f1", "bytes_out": 116}
-- match: a log that gives no access, protocol or outcome
--   files {"witness": "import", "exe": "/usr/bin/node", "op": "open", "path": "/root/.aws/credentials"}
--   connections {"witness": "import", "exe": "/usr/bin/node", "direction": "out", "protocol": "unknown", "remote_ip": "203.0.113.9", "remote_port": 443, "errno": null}
-- no match: the connection was over before the read
--   connections {"exe": "/usr/bin/bash", "flow_id": "f1", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 80}
--   traffic {"flow_id": "f1", "bytes_out": 116}
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/root/.aws/credentials"}
-- no match: the processes are no kin
--   files {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/root/.aws/credentials"}
--   connections {"process_id": "p4", "parent_id": "p3", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
-- no match: too long after
--   files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.aws/credentials"}
--   connections {"after": "90s", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
