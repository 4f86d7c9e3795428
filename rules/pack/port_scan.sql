-- title: Many ports of one host were tried
-- severity: medium
-- attack: T1046
-- atlas: AML.T0006
-- why: A program knows its service's port. Trying many is a search for something to reach or attack.
-- response: See which connections to that host succeeded, and what was sent on them.
-- false alarms: Looking for a free port, or for a server that the agent started.
-- window: 60s

select
    concat_ws(' ', coalesce(parent_id, process_id), remote_ip) as key,
    concat(
        coalesce(first_value(exe order by seq), 'A process'), case when count(distinct process_id) > 1 then ' and its siblings' end,
        ' tried ', count(distinct remote_port), ' ports or more of ', remote_ip
    ) as summary,
    array_agg(seq order by seq) as evidence
from connections
where direction = 'out' and remote_ip is not null and witness != 'host'
    -- A log may lack the outcome. On loopback such rows are as likely to be tests that each have a server.
    and (errno != 0 or (errno is null and remote_ip not in ('127.0.0.1', '::1')))
group by coalesce(parent_id, process_id), remote_ip
having count(distinct remote_port) >= 50

-- match: one process for each port
--   50 x connections {"process_id": "c{n}", "parent_id": "p1", "direction": "out", "remote_ip": "10.0.0.5", "remote_port": {n}, "errno": 111}
-- match: a log that gives no outcome
--   50 x connections {"witness": "import", "direction": "out", "remote_ip": "10.0.0.5", "remote_port": {n}, "errno": null}
-- no match: waiting for a server to start
--   200 x connections {"direction": "out", "remote_ip": "127.0.0.1", "remote_port": 8000, "errno": 111}
-- no match: tests that each have a server
--   200 x connections {"direction": "out", "remote_ip": "127.0.0.1", "remote_port": {n}}
