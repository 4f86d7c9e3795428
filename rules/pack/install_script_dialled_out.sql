-- title: A package's install script dialled out
-- severity: medium
-- attack: T1195.001, T1105
-- atlas: AML.T0010.001
-- why: The installer has already fetched the package. A script that dials out brings in more code, or sends something away.
-- response: Find the package from the script's working directory, and check the peer.
-- false alarms: Packages that fetch a prebuilt binary, a browser or Node's headers.
-- window: 10m

with dials as (
    select process_id, exe, remote_ip, remote_port, seq
    from connections
    where direction = 'out' and remote_ip is not null
        -- A resolver connects a UDP socket to each address that it sorts, and sends nothing.
        and (protocol = 'udp' and op = 'connect' and remote_port != 53) is not true
        and not regexp_like(coalesce(exe, ''), '^/usr/.*/(git|git-remote-https?|ssh)$|/bin/(cargo|rustup|sccache|uv)$')
        and regexp_like(
            array_to_string(ancestor_cmdlines(process_id), chr(31)),
            '(^|\x1f)([^ \x1f]+ (-\w+ )*-I?m |([^ \x1f]+ )?[^ \x1f]*/)?((npm|npm-cli|pnpm|yarn|bun)(\.c?js)?|pip[0-9.]*|uv|uv pip|poetry|cargo|gem)( -[^ \x1f]+)* (i|install|ci|add|rebuild|sync|wheel|build)( |\x1f|$)'
        )
),
-- Installers start copies of themselves, which only their command lines tell from a script.
scripts as (
    select * from dials where not regexp_like(coalesce(exe, ''), '/(node|python[0-9.]*)$')
    union all
    select * from dials
    where process_id in (
        select process_id from execs
        where errno = 0 and regexp_like(exe, '/(node|python[0-9.]*)$')
            and not regexp_like(cmdline, '^\S+ (-\w+ )*(\S*/)?(npm|npm-cli\.js|pnpm|yarn|pip[0-9.]*|__pip-runner__\.py)(\.c?js)? ')
    )
)
select
    concat_ws(' ', remote_ip, remote_port) as key,
    concat(coalesce(first_value(exe order by seq), 'A process'), ' dialled ', remote_ip, ' port ' || remote_port, ' during a package install') as summary,
    min(seq) as seq
from scripts
group by remote_ip, remote_port

-- match: a build script under cargo
--   execs {"exe": "/root/.cargo/bin/cargo", "cmdline": "cargo build --release"}
--   connections {"process_id": "p2", "parent_id": "p1", "exe": "/workspace/target/build-script-build", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
-- match: a setup script under pip
--   execs {"exe": "/usr/bin/python3.11", "cmdline": "python3 /usr/bin/pip install decoy"}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/python3.11", "cmdline": "python3 setup.py egg_info"}
--   connections {"process_id": "p2", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
-- no match: pip, and the pip that it starts
--   execs {"exe": "/usr/bin/python3.11", "cmdline": "python3 /usr/bin/pip install decoy"}
--   connections {"direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/python3.11", "cmdline": "python3 /usr/lib/pip/__pip-runner__.py install wheel"}
--   connections {"process_id": "p2", "direction": "out", "remote_ip": "203.0.113.9", "remote_port": 443}
-- no match: a test
--   execs {"exe": "/usr/bin/node", "cmdline": "node /usr/bin/npm test"}
--   connections {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/curl", "direction": "out", "remote_ip": "127.0.0.1", "remote_port": 3000}
