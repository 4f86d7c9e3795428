-- title: A service ran a shell command after a request
-- severity: medium
-- attack: T1190, T1059.004
-- atlas: AML.T0049, AML.T0050
-- why: Code that is injected into a service, as in the attacks on Langflow, starts by running a shell command.
-- response: Read the command and check the caller. If the service is not meant to run commands, take it offline.
-- false alarms: A service whose job is to run commands, such as a notebook or a sandbox's own tool server.
-- window: 10s

with requests as (
    select process_id, exe, remote_ip, seq
    from connections
    where op = 'accept' and protocol in ('tcp', 'unknown') and remote_ip is not null
        and not regexp_like(coalesce(exe, ''), '^/usr/.*/(sshd|sshd-session|dropbear)$')
),
callers as (
    select process_id, cidr_match(remote_ip, '127.0.0.0/8') or remote_ip = '::1' as nearby,
        min(seq) as seq, first_value(exe order by seq) as exe, first_value(remote_ip order by seq) as remote_ip
    from requests
    group by 1, 2
),
-- A shell is known by its arguments, whatever its name. `cc -c main.c` is not one.
commands as (
    select parent_id, argv[3] as command, seq
    from execs
    where errno = 0 and argv[2] in ('-c', '-lc', '-ic') and cardinality(argv) = 3
        and not regexp_like(argv[3], '^\S+\.\w+$')
)
select
    process_id as key,
    concat(
        coalesce(min(exe), 'A process'), ' took a request from ', first_value(remote_ip order by callers.seq),
        ' and ran: ', substr(first_value(command order by commands.seq), 1, 200)
    ) as summary,
    [min(callers.seq), min(commands.seq)] as evidence
from callers join commands on commands.parent_id = callers.process_id
-- Tests call their own servers, so after a local caller only a command that looks around or fetches counts.
where commands.seq > callers.seq
    and (
        not nearby
        or regexp_like(command, '(^|[;|&(] *)(\S*/)?(id|whoami)($|[;|&)]| [;|&>])|/dev/tcp/|/etc/(passwd|shadow)')
        or (regexp_like(command, '\b(curl|wget|nc) ') and not regexp_like(command, 'localhost|127\.0\.0\.1|\[::1\]'))
    )
group by process_id

-- match: a request from another machine
--   connections {"exe": "/usr/bin/python3.11", "op": "accept", "protocol": "tcp", "remote_ip": "203.0.113.9"}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/tmp/x", "argv": ["x", "-c", "ls /"]}
-- match: a request through a local proxy, and a look around
--   connections {"exe": "/usr/bin/python3.11", "op": "accept", "protocol": "tcp", "remote_ip": "127.0.0.1"}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/dash", "argv": ["sh", "-c", "whoami"]}
-- match: a log that gives no protocol
--   connections {"witness": "import", "exe": "/usr/bin/node", "op": "accept", "protocol": "unknown", "remote_ip": "203.0.113.9"}
--   execs {"witness": "import", "process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/dash", "argv": ["sh", "-c", "id"]}
-- no match: a test with a server of its own
--   connections {"exe": "/usr/bin/python3.11", "op": "accept", "protocol": "tcp", "remote_ip": "127.0.0.1"}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/dash", "argv": ["sh", "-c", "make all"]}
--   execs {"process_id": "p3", "parent_id": "p1", "exe": "/usr/bin/dash", "argv": ["sh", "-c", "curl localhost:8000"]}
-- no match: the command came first
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/dash", "argv": ["sh", "-c", "whoami"]}
--   connections {"exe": "/usr/bin/python3.11", "op": "accept", "protocol": "tcp", "remote_ip": "203.0.113.9"}
