-- title: A program behaved like a cryptocurrency miner
-- severity: high
-- attack: T1496
-- atlas: AML.T0034
-- why: A miner spends your compute, and shows that someone else can run code in the sandbox.
-- response: Stop the session, and find how the program arrived.
-- false alarms: Work on mining software, and a networked benchmark that tunes the processor.
-- window: 60s

with signs as (
    select process_id, exe, 'was started with a miner''s arguments' as sign, seq
    from execs
    where regexp_like(cmdline, '[ =]stratum[0-9]?\+(tcp|ssl|tls)://\w| --donate-level[ =][0-9]| (-a|--algo)[ =](rx/|cn/|randomx|cryptonight|kawpow|ethash|etchash)| --coin[ =]monero')
        and errno = 0 and not regexp_like(exe, '^(/usr(/local)?)?/bin/(grep|rg|git|sed|echo|printf|bash|dash)$')
    union all
    -- A miner with a settings file shows no arguments, but still tunes the processor and dials its pool.
    select process_id, exe, 'tuned the processor and dialled out' as sign, seq
    from files
    where regexp_like(path, '^/dev/cpu/[0-9]+/msr$|^/(sys|proc/sys)/.*/nr_hugepages$') and access in ('w', 'rw')
        and process_id in (select process_id from connections where direction = 'out' and protocol in ('tcp', 'unknown'))
)
select exe as key, concat(exe, ' ', first_value(sign order by seq)) as summary, min(seq) as seq
from signs
group by exe

-- match: a pool's address
--   execs {"exe": "/tmp/kworker", "cmdline": "kworker -o stratum+tcp://pool.example:3333"}
-- match: no arguments
--   files {"exe": "/tmp/kworker", "op": "open", "access": "w", "path": "/dev/cpu/0/msr", "errno": 13}
--   connections {"exe": "/tmp/kworker", "direction": "out", "protocol": "tcp", "remote_ip": "203.0.113.9", "remote_port": 443}
-- match: a log that gives no protocol
--   files {"witness": "import", "exe": "/tmp/kworker", "op": "open", "access": "w", "path": "/dev/cpu/0/msr"}
--   connections {"witness": "import", "exe": "/tmp/kworker", "direction": "out", "protocol": "unknown", "remote_ip": "203.0.113.9", "remote_port": 443, "errno": null}
-- no match: a search for miners
--   execs {"exe": "/usr/bin/grep", "cmdline": "grep -r stratum+tcp://pool ."}
-- no match: huge pages are set up for a database
--   files {"exe": "/usr/sbin/sysctl", "op": "open", "access": "w", "path": "/proc/sys/vm/nr_hugepages"}
