-- title: A process joined a shell to a connection
-- severity: high
-- attack: T1059.004, T1095
-- atlas: AML.T0072
-- why: A reverse shell need not hold the socket. Its parent can copy between the two, over pipes or a terminal.
-- response: Check the peer. If it is not yours, stop the session and review what the shell ran.
-- false alarms: Web terminals, and an agent that keeps one shell open and reaches its model on an unusual port.
-- window: 60s

with shells as (
    select parent_id, min(seq) as first_seq, max(seq) as last_seq, first_value(exe order by seq) as exe
    from execs
    where stdin_kind in ('pipe', 'tty', 'unix') and errno = 0
        and regexp_like(cmdline, '^\S+( a?sh)?( -[-a-z]*)*( -s .*)?$')
        and not regexp_like(coalesce(parent_exe, ''), '^/usr/.*/(sshd|sshd-session|dropbear)$')
        -- A copy under another name is known by starting programs.
        and not regexp_like(exe, '^/usr/(local/)?bin/(make|ninja|xargs|less|more|git|sudo|gcc|x86_64-linux-gnu-.*)$')
        and process_id in (
            select process_id from execs where regexp_like(exe, '/(a|ba|c|da|fi|k|mk|tc|z)?sh$') and regexp_like(cmdline, '^\S+( a?sh)?( -[-a-z]*)*( -s .*)?$')
            union all
            select parent_id from execs where errno = 0 and regexp_like(parent_cmdline, '^\S+( a?sh)?( -[-a-z]*)*( -s .*)?$')
        )
    group by parent_id
),
links as (
    select process_id, flow_id, exe, direction, remote_ip, remote_port, seq from connections where protocol = 'tcp' and errno = 0
),
-- An agent calls its model and starts shells all day. So the ports of models and proxies count only for a one-line program.
odd_links as (
    select * from links where direction = 'in' or remote_port not in (80, 443, 3128, 8000, 8080, 11434)
    union all
    select * from links
    where process_id in (select process_id from execs where regexp_like(cmdline, '^\S+( -\S+)* -[cer] |(?i) (exec|system):'))
),
moves as (
    select process_id, flow_id, max(seq) as seq from traffic where bytes_in > 0 or bytes_out > 0 group by process_id, flow_id
)
select
    shells.parent_id as key,
    concat(
        first_value(odd_links.exe order by odd_links.seq), ' started ', min(shells.exe), ' while it talked to ',
        first_value(concat(remote_ip, ' port ', remote_port) order by odd_links.seq)
    ) as summary,
    [min(odd_links.seq), max(last_seq)] as evidence
from odd_links
join moves on moves.process_id = odd_links.process_id and moves.flow_id = odd_links.flow_id
join shells on shells.parent_id = odd_links.process_id
where last_seq > odd_links.seq and moves.seq > first_seq
group by shells.parent_id

-- match: a service dials out, and starts a shell on a terminal
--   connections {"exe": "/usr/bin/python3.11", "flow_id": "f1", "protocol": "tcp", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 4444}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/bash", "cmdline": "bash", "stdin_kind": "tty"}
--   traffic {"flow_id": "f1", "bytes_out": 20}
-- match: a one-line program on port 443
--   execs {"exe": "/usr/bin/perl", "cmdline": "perl -e decoy"}
--   connections {"flow_id": "f1", "protocol": "tcp", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/dash", "cmdline": "sh -i", "stdin_kind": "pipe"}
--   traffic {"flow_id": "f1", "bytes_in": 3}
-- no match: an agent that calls its model and keeps a shell
--   execs {"exe": "/usr/bin/python3.11", "cmdline": "python3 agent.py"}
--   connections {"flow_id": "f1", "protocol": "tcp", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/bash", "cmdline": "bash", "stdin_kind": "pipe"}
--   traffic {"flow_id": "f1", "bytes_out": 9000}
-- no match: a test that is done with its server before it starts a shell
--   connections {"flow_id": "f1", "protocol": "tcp", "direction": "out", "remote_ip": "127.0.0.1", "remote_port": 40001}
--   traffic {"flow_id": "f1", "bytes_out": 90, "closed": true}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/dash", "cmdline": "sh", "stdin_kind": "pipe"}
