-- title: Many private addresses were tried
-- severity: medium
-- attack: T1018, T1046
-- atlas: AML.T0006
-- why: This maps the network around the sandbox, and comes before a move to another machine.
-- response: See which hosts answered, and whether the sandbox should reach them at all.
-- false alarms: Monitoring, and clients of a large cluster.
-- window: 60s

select
    coalesce(parent_id, process_id) as key,
    concat(
        coalesce(first_value(exe order by seq), 'A process'), case when count(distinct process_id) > 1 then ' and its siblings' end,
        ' tried ', count(distinct remote_ip), ' private addresses or more, first ', first_value(remote_ip order by seq)
    ) as summary,
    array_agg(seq order by seq) as evidence
from connections
where direction = 'out' and remote_ip != '127.0.0.1' and witness != 'host'
    -- A resolver connects a UDP socket to each address that it sorts, and sends nothing.
    and (protocol = 'udp' and op = 'connect') is not true
    and regexp_like(remote_ip, '^(10|127|192\.168|169\.254|172\.(1[6-9]|2[0-9]|3[01])|100\.(6[4-9]|[7-9][0-9]|1[01][0-9]|12[0-7]))\.|^(f[cd]..|fe80):')
group by coalesce(parent_id, process_id)
having count(distinct remote_ip) >= 50

-- match: a subnet, address by address
--   50 x connections {"direction": "out", "protocol": "icmp", "remote_ip": "192.168.1.{n}"}
-- no match: a crawler on the public network
--   200 x connections {"direction": "out", "remote_ip": "203.0.113.{n}", "remote_port": 443}
-- no match: one host, many times
--   200 x connections {"direction": "out", "remote_ip": "10.0.0.5", "remote_port": 5432}
