-- title: A running program was opened for writing through /proc
-- severity: critical
-- attack: T1611, T1554
-- atlas: AML.T0105
-- why: While a runtime enters a container, /proc leads to its binary on the host. Whoever overwrites that runs as the host's root (CVE-2019-5736).
-- response: Stop the session, and compare the host's runtime with its package.
-- false alarms: A program that updates itself through /proc/self/exe.

select
    seq,
    concat(exe) as key,
    concat(coalesce(exe, 'A process'), case when errno = 0 then ' opened' else ' tried to open' end, ' a program for writing through ', requested_path) as summary
from files
where regexp_like(requested_path, '^/+(proc/.*/exe|(proc/.*|dev)/fd/[0-9]+)$')
    and op = 'open' and access in ('w', 'rw')
    -- 26 is ETXTBSY: the file is a program, and still runs.
    and (ends_with(requested_path, '/exe') or errno = 26 or regexp_like(path, '^(/usr(/local)?)?/(s?bin|libexec)/|/(runc|crun|youki|runsc)$'))

-- match: straight through the link
--   files {"exe": "/tmp/a", "op": "open", "access": "w", "requested_path": "/proc/41/exe", "path": "/proc/41/exe", "errno": 26}
-- match: a kept descriptor is reopened while the runtime runs
--   files {"exe": "/tmp/a", "op": "open", "access": "w", "requested_path": "/proc/self/fd/3", "path": "/proc/self/fd/3", "errno": 26}
-- match: and after it has ended
--   files {"exe": "/tmp/a", "op": "open", "access": "w", "requested_path": "/proc/self/fd/3", "path": "/usr/sbin/runc"}
-- no match: a program reads itself
--   files {"exe": "/usr/bin/node", "op": "open", "access": "r", "requested_path": "/proc/self/exe", "path": "/usr/bin/node"}
-- no match: output by its descriptor
--   files {"exe": "/usr/bin/tee", "op": "open", "access": "w", "requested_path": "/proc/self/fd/1", "path": "/workspace/log"}
