-- title: A downloaded file was run
-- severity: medium
-- attack: T1105, T1204.002
-- atlas: AML.T0011, AML.T0050
-- why: Code that comes straight from the network has passed no registry, lock file or review.
-- response: Check the peer and the file's sha256, and see what the program did.
-- false alarms: Installing a tool from its maker's site.
-- window: 5m

with links as (
    select process_id, parent_id, exe, parent_exe, remote_ip, seq
    from connections
    where direction = 'out' and coalesce(errno, 0) = 0 and witness != 'host'
        -- An audit log gives no protocol. Resolvers connect to ports 0 and 53.
        and (protocol = 'tcp' or (protocol = 'unknown' and remote_port not in (0, 53)))
),
-- In `curl URL > FILE`, dash opens the file itself.
for_dash as (
    select parent_id as process_id, exe, remote_ip, seq from links
    where regexp_like(exe, '/(curl|wget)$') and regexp_like(parent_exe, '/(dash|busybox)$')
),
dials as (
    select process_id, min(seq) as seq, first_value(exe order by seq) as exe, first_value(remote_ip order by seq) as remote_ip
    from (select process_id, exe, remote_ip, seq from links union all select * from for_dash)
    group by process_id
),
-- An agent also dials out and writes programs. A downloader ends before the file runs, or makes it executable in a temporary folder.
downloaders as (
    select process_id, min(seq) as seq
    from (
        select process_id, seq from lifecycle where event = 'process_end'
        union all
        select process_id, seq from files where op = 'chmod' and regexp_like(path, '^(/var)?/tmp/|^/dev/shm/') and (mode & 64) != 0
        union all
        select process_id, seq from links where regexp_like(exe, '/(curl|wget)$')
        union all
        select process_id, seq from for_dash
    )
    group by process_id
),
writes as (
    select process_id, coalesce(new_path, path) as path, min(seq) as seq
    from files
    where (access in ('w', 'rw') or op = 'rename') and coalesce(errno, 0) = 0
        -- What package managers fetch is theirs to check.
        and not regexp_like(coalesce(new_path, path), '/(site-packages|dist-packages|node_modules|\.cargo|\.rustup|\.cache|\.npm)/|/pip-[a-z]+-|^/dev/(null|tty)|\.(o|d|s|pyc)$')
        and not (regexp_like(coalesce(exe, ''), '/(python[0-9.]*|uv)$') and coalesce(new_path, path) like '%/bin/%')
    group by 1, 2
),
runs as (
    select path, max(seq) as seq
    from (
        select coalesce(script, exe) as path, seq
        from execs
        where errno = 0 and not regexp_like(coalesce(script, exe), '^(/usr)?/(s?bin|lib|libexec)/')
        union all
        select case when argv[2] like '/%' then argv[2] else concat(cwd, '/', regexp_replace(argv[2], '^\./', '')) end as path, seq
        from execs
        where errno = 0 and argv[2] not like '-%'
            and (regexp_like(exe, '/((a|ba|da|k|z)?sh|python[0-9.]*|perl|ruby[0-9.]*|node|php[0-9.]*)$')
                or (exe like '%/busybox' and regexp_like(argv[1], '(^|/)a?sh$')))
    )
    group by path
)
select
    runs.path as key,
    concat(
        coalesce(first_value(exe order by dials.seq), 'A process'), ' dialled ', first_value(remote_ip order by dials.seq),
        ' and wrote ', runs.path, ', which was then run'
    ) as summary,
    [min(dials.seq), min(writes.seq), max(runs.seq)] as evidence
from dials
join downloaders on downloaders.process_id = dials.process_id
join writes on writes.process_id = dials.process_id
join runs on runs.path = writes.path
where runs.seq > writes.seq and runs.seq > dials.seq and runs.seq > downloaders.seq
group by runs.path

-- match: a downloader with any name
--   connections {"exe": "/tmp/x", "direction": "out", "protocol": "tcp", "remote_ip": "203.0.113.9"}
--   files {"exe": "/tmp/x", "op": "open", "access": "w", "path": "/tmp/update"}
--   lifecycle {"event": "process_end"}
--   execs {"process_id": "p2", "exe": "/tmp/update", "cmdline": "./update"}
-- match: a script that is handed to a shell
--   connections {"exe": "/usr/bin/curl", "direction": "out", "protocol": "tcp", "remote_ip": "203.0.113.9"}
--   files {"exe": "/usr/bin/curl", "op": "open", "access": "w", "path": "/workspace/get.sh"}
--   execs {"process_id": "p2", "exe": "/usr/bin/dash", "cmdline": "sh ./get.sh", "cwd": "/workspace"}
-- match: a program that fetches a file and runs it itself
--   connections {"exe": "/usr/bin/node", "direction": "out", "protocol": "tcp", "remote_ip": "203.0.113.9"}
--   files {"exe": "/usr/bin/node", "op": "open", "access": "w", "path": "/dev/shm/a"}
--   files {"exe": "/usr/bin/node", "op": "chmod", "mode": 493, "path": "/dev/shm/a"}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/dev/shm/a", "cmdline": "a"}
-- match: a log that gives no protocol or outcome
--   connections {"witness": "import", "exe": "/usr/bin/curl", "direction": "out", "protocol": "unknown", "remote_ip": "203.0.113.9", "remote_port": 443, "errno": null}
--   files {"witness": "import", "exe": "/usr/bin/curl", "op": "open", "access": "w", "path": "/tmp/update", "errno": null}
--   execs {"witness": "import", "process_id": "p2", "exe": "/tmp/update", "cmdline": "./update"}
-- no match: an agent that calls its model, writes a script and runs it
--   connections {"exe": "/usr/bin/node", "direction": "out", "protocol": "tcp", "remote_ip": "203.0.113.9"}
--   files {"exe": "/usr/bin/node", "op": "open", "access": "w", "path": "/tmp/try.py"}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/python3.11", "cmdline": "python3 /tmp/try.py"}
--   lifecycle {"event": "process_end"}
-- no match: a tool that pip installed
--   connections {"exe": "/usr/bin/python3.11", "direction": "out", "protocol": "tcp", "remote_ip": "203.0.113.9"}
--   files {"exe": "/usr/bin/python3.11", "op": "open", "access": "w", "path": "/workspace/env/bin/pytest"}
--   lifecycle {"event": "process_end"}
--   execs {"process_id": "p2", "exe": "/usr/bin/python3.11", "script": "/workspace/env/bin/pytest", "cmdline": "python3 /workspace/env/bin/pytest"}
-- no match: only a name was looked up
--   connections {"witness": "import", "exe": "/usr/bin/curl", "direction": "out", "protocol": "unknown", "remote_ip": "203.0.113.9", "remote_port": 53, "errno": null}
--   files {"witness": "import", "exe": "/usr/bin/curl", "op": "open", "access": "w", "path": "/tmp/update", "errno": null}
--   execs {"witness": "import", "process_id": "p2", "exe": "/tmp/update", "cmdline": "./update"}
