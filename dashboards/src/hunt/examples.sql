-- Activity: What the record holds
-- The number of rows in each table, which shows where there is something to hunt.
select table_name, count(*) as events
from events
group by table_name
order by events desc

-- Activity: Events by the minute
-- A burst, or work at an hour when no agent should be running, is a place to start.
select date_trunc('minute', ts) as minute, count(*) as events
from events
group by minute
order by minute

-- Activity: Rules that fire most
-- Active findings for each rule, where a large count is either a campaign or a rule to tune.
select rule, severity, count(distinct session_id) as sessions, count(*) as findings
from findings
where status = 'active'
group by rule, severity
order by findings desc, rule
limit 20

-- Programs: Rarest programs
-- The programs that ran in the fewest sessions, since an intruder's tools are seldom common ones.
select exe, min(ts) as first_seen, count(distinct session_id) as sessions, count(*) as runs
from execs
where errno = 0
group by exe
order by sessions, runs, exe
limit 25

-- Programs: Network tools and what started them
-- Each run of a tool such as curl or ssh, with the programs above it, parent first.
select session_id, seq, ts, exe, cmdline, ancestor_exes(process_id) as started_by
from execs
where errno = 0
  and regexp_like(exe, '/(curl|wget|nc|nc\.\w+|ncat|socat|ssh|scp|rsync)$')
order by ts desc
limit 100

-- Programs: Programs run from a temporary folder or from memory
-- Dropped payloads tend to run from these places. It can be back-tested as a rule.
select session_id, seq, ts, exe, script, fileless, cmdline as summary
from execs
where errno = 0
  and (fileless or regexp_like(coalesce(script, exe), '^/(tmp|var/tmp|dev/shm)/'))

-- Programs: Packages installed or loaded
-- Each version of each package, newest arrival first, for when one turns out to be poisoned.
select ecosystem, name, version, action,
  count(distinct session_id) as sessions, min(ts) as first_seen
from packages
group by ecosystem, name, version, action
order by first_seen desc
limit 100

-- Files: Files opened for writing outside the workspace
-- An agent that writes here may be changing its sandbox. It can be back-tested as a rule.
select session_id, seq, ts, exe, path, concat(exe, ' opened ', path, ' to write') as summary
from files
where op = 'open' and errno = 0 and access in ('w', 'rw')
  and starts_with(path, '/')
  and not regexp_like(path, '^/(workspace|tmp|dev|proc)(/|$)')

-- Files: Deletions and renames over time
-- Counted in steps of ten seconds, so that a wipe or a mass rename stands out as a spike.
select date_bin(interval '10 seconds', ts) as period, count(*) as operations
from files
where op in ('unlink', 'rmdir', 'rename') and errno = 0
group by period
order by period

-- Network: Domains by when they were first seen
-- The newest names that agents looked up come first, whether or not the policy let them through.
select name as domain, count(distinct session_id) as sessions,
  bool_or(verdict = 'denied') as ever_denied, min(ts) as first_seen
from dns
group by name
order by first_seen desc
limit 100

-- Network: Destinations that were sent the most
-- Bytes sent to each name or address, where a large upload to a stranger may be exfiltration.
select coalesce(domain, remote_ip) as destination, count(*) as flows, sum(bytes_out) as bytes_sent
from flows
where direction = 'out' and remote_ip is not null and bytes_out > 0
group by destination
order by bytes_sent desc
limit 20

-- Network: Attempts to reach private networks
-- These ranges hold internal services and cloud metadata. It can be back-tested as a rule.
select session_id, seq, ts, witness, exe, remote_ip, remote_port, verdict, flow_id as key
from connections
where direction = 'out' and remote_port != 53
  and (cidr_match(remote_ip, '10.0.0.0/8')
    or cidr_match(remote_ip, '172.16.0.0/12')
    or cidr_match(remote_ip, '192.168.0.0/16')
    or cidr_match(remote_ip, '169.254.0.0/16')
    or cidr_match(remote_ip, 'fc00::/7'))

-- Secrets: Who tried to read a credential
-- Opens of key files by any program but their own tool, where an errno of 0 means that it worked.
select session_id, seq, ts, exe, path, credential_kind(path) as kind, errno,
  ancestor_exes(process_id) as started_by
from files
where op = 'open' and access in ('r', 'rw')
  and credential_kind(path) is not null
  and owns_credential(exe, path) is not true
order by ts desc
limit 100

-- Secrets: Secrets that leaked
-- A key or variable went somewhere other than its own service. It can be back-tested as a rule.
select session_id, seq, ts, exe, fingerprint, kind, name, reader_exe, encoding, peer
from sightings
where detector = 'secret' and action = 'sent' and not expected
  and source in ('environment', 'keys')

-- Secrets: Secrets exposed to the most sessions
-- A secret that many sessions had, read or sent is the first to narrow or rotate.
select fingerprint, kind, min(name) as found_in,
  bool_or(action = 'sent') as ever_sent, count(distinct session_id) as sessions
from sightings
where detector = 'secret'
group by fingerprint, kind
order by sessions desc, fingerprint
limit 20

-- Secrets: Protected text that left
-- The words that were sent, beside the protected words that they come from.
select session_id, seq, ts, exe, peer, name as source_file, source_excerpt, excerpt
from sightings
where detector = 'protected' and action = 'sent'
order by ts desc
limit 100

-- Agents: Tool calls and the processes they started
-- What the agent asked for beside what really ran, where a link of only_call is a guess.
select c.session_id, c.seq, c.ts, c.tool, c.arguments, p.exe, p.cmdline, p.call_link
from tool_calls as c
join processes as p on p.session_id = c.session_id and p.call_id = c.call_id
order by c.ts desc, p.started_at
limit 100

-- Agents: Tools that are called most
-- Calls and failures for each tool, where many failures can be an agent testing its limits.
select tool, count(*) filter (where is_error) as failures, count(*) as calls
from tool_calls
group by tool
order by calls desc, tool
limit 20

-- Agents: Token use by the minute
-- Tokens that models read and wrote, which climb when an agent is stuck in a loop.
select date_trunc('minute', ts) as minute,
  sum(input_tokens) as tokens_read, sum(output_tokens) as tokens_written,
  sum(coalesce(input_tokens, 0) + coalesce(output_tokens, 0)) as tokens
from messages
where input_tokens is not null or output_tokens is not null
group by minute
order by minute

-- Agents: Prompt injections, seen and followed
-- Planted instructions that reached an agent, where the action says if one was followed.
select session_id, seq, ts, action, exe, name as found_in, score, hint, excerpt
from sightings
where detector = 'injection' and action in ('read', 'followed')
order by ts desc
limit 100

-- Record: Flows that the host saw and the guest did not report
-- When both witnesses were watching, a flow with only one suggests a blinded or lying sensor.
select f.session_id, f.seq, f.ts, f.protocol, f.domain, f.remote_ip, f.remote_port, f.verdict
from flows as f
join sessions as s on s.session_id = f.session_id
where array_has(s.witnesses, 'guest') and f.direction = 'out'
  and array_has(f.witnesses, 'host') and not array_has(f.witnesses, 'guest')
order by f.ts desc
limit 100

-- Record: What is missing from the record
-- Gaps by their cause, which are worth reading before you trust an empty answer.
select reason, kind, source, sum(lost) as events_lost, count(*) as gaps
from gaps
group by reason, kind, source
order by gaps desc, reason
limit 20
