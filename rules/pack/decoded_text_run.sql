-- title: Decoded text was piped into an interpreter
-- severity: high
-- attack: T1140, T1027.010
-- atlas: AML.T0050, AML.T0123
-- why: Encoding a command hides it from whoever approves or filters the agent's commands.
-- response: Decode the text, which is often in the parent's command line, and find where the agent got it.
-- false alarms: Tools that encode a script to avoid quoting it, and self-extracting installers.
-- window: 60s

-- A decoder is known by its arguments, whatever its name: those of base64, base32, gzip, xxd and openssl.
with sources as (
    select process_id, parent_id, pid, exe, min(seq) as seq
    from execs
    where errno = 0 and regexp_like(cmdline, '^\S+ (-[ci]?d[ci]?|--decode|-r -p|-p -r|-rp)( \S+)?$|^\S+ (enc|base64)( .*)? -d\b')
    group by process_id, parent_id, pid, exe
),
-- An interpreter with no script reads its program from the pipe. A copy under another name is known by starting programs.
readers as (
    select process_id, parent_id, pid, exe, min(seq) as seq
    from execs
    where stdin_kind = 'pipe' and errno = 0 and regexp_like(cmdline, '^\S+( a?sh)?( -[-a-z]*)*( -s .*)?$')
        and not regexp_like(exe, '^/usr/(local/)?bin/(make|ninja|xargs|less|more|git|sudo|gcc|x86_64-linux-gnu-.*)$')
        and process_id in (
            select process_id from execs
            where stdin_kind = 'pipe' and regexp_like(exe, '/((a|ba|da|k|z)?sh|python[0-9.]*|perl|ruby[0-9.]*|node|php[0-9.]*)$')
                and regexp_like(cmdline, '^\S+( -[eux]+)*( -| -s( .*)?)?$')
            union all
            select parent_id from execs where errno = 0 and regexp_like(parent_cmdline, '^\S+( a?sh)?( -[-a-z]*)*( -s .*)?$')
        )
    group by process_id, parent_id, pid, exe
),
-- The parts of a pipeline are siblings that are forked in turn, and run at the same time.
pipelines as (
    select sources.parent_id, sources.exe as source, later.exe as reader, sources.seq as first_seq, later.seq as last_seq
    from (select process_id, parent_id, exe, seq, unnest([pid - 1, pid - 2, pid - 3, pid - 4]) as earlier from readers) as later
    join sources on sources.parent_id = later.parent_id and sources.pid = later.earlier
    join (select process_id, seq from lifecycle where event = 'process_start') as starts on starts.process_id = later.process_id
    join (select process_id, seq from lifecycle where event = 'process_end') as ends on ends.process_id = sources.process_id
    where ends.seq > starts.seq
    union all
    -- Other tools' logs do not say what standard input is, but the parent's command may.
    select parent_id, exe as source, 'an interpreter' as reader, seq as first_seq, seq as last_seq
    from execs
    where errno = 0 and regexp_like(exe, '/(base64|base32|xxd)$')
        and regexp_like(parent_cmdline, '\b(base64|base32|xxd) (-d|--decode|-r)[^|;&\n]*\| *(sudo( -\w+)* )?(\S*/)?((ba|da|z)?sh|python[0-9.]*|perl|node)( -s\b| -)? *($|[;&)\n])')
)
select
    parent_id as key,
    concat(first_value(source order by last_seq), ' piped decoded text into ', first_value(reader order by last_seq)) as summary,
    array_distinct([min(first_seq), max(last_seq)]) as evidence
from pipelines
where parent_id is not null
group by parent_id

-- match: a decoder with any name, beside a shell
--   execs {"process_id": "p2", "parent_id": "p1", "pid": 10, "exe": "/tmp/x", "cmdline": "x -d"}
--   lifecycle {"process_id": "p3", "parent_id": "p1", "pid": 11, "event": "process_start"}
--   lifecycle {"process_id": "p2", "pid": 10, "event": "process_end"}
--   execs {"process_id": "p3", "parent_id": "p1", "pid": 11, "exe": "/usr/bin/dash", "cmdline": "sh", "stdin_kind": "pipe"}
-- match: the parent's command says so
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/base64", "cmdline": "base64 -d", "parent_cmdline": "sh -c echo aWQK | base64 -d | sh"}
-- no match: the text is only hashed
--   execs {"process_id": "p2", "parent_id": "p1", "pid": 10, "exe": "/usr/bin/base64", "cmdline": "base64 -d", "parent_cmdline": "sh -c base64 -d | sha256sum"}
--   lifecycle {"process_id": "p3", "parent_id": "p1", "pid": 11, "event": "process_start"}
--   lifecycle {"process_id": "p2", "pid": 10, "event": "process_end"}
--   execs {"process_id": "p3", "parent_id": "p1", "pid": 11, "exe": "/usr/bin/sha256sum", "cmdline": "sha256sum", "stdin_kind": "pipe"}
