-- title: A folder was reached through a descriptor in /proc
-- severity: high
-- attack: T1611
-- atlas: AML.T0105
-- why: A descriptor that a runtime leaks can name a folder on the host. In Leaky Vessels (CVE-2024-21626) an image made one its working directory.
-- response: See where the path led, and what was opened next. Check the image's WORKDIR, and that runc is 1.1.12 or later.
-- false alarms: A program that enters a folder of its own this way, in place of fchdir.
-- window: 1s

with uses as (
    select seq, exe, requested_path as way
    from files
    where regexp_like(requested_path, '^/+(proc/+[^/]+|dev)/+fd/+[0-9]+(/|$)')
        and (op = 'chdir' or contains(requested_path, '/../'))
    union all
    select seq, exe, requested_path as way
    from execs
    where regexp_like(requested_path, '^/+(proc/+[^/]+|dev)/+fd/+[0-9]+/+\.\./')
    union all
    -- Other tools' logs may give the working directory unresolved.
    select seq, exe, cwd as way from execs where regexp_like(cwd, '^/proc/[^/]+/fd/[0-9]+')
)
select
    concat(exe) as key,
    concat(coalesce(exe, 'A process'), ' went through a descriptor to ', first_value(way order by seq)) as summary,
    min(seq) as seq
from uses
group by exe

-- match: a runtime enters a leaked descriptor
--   files {"exe": "/usr/bin/runc", "op": "chdir", "requested_path": "/proc/self/fd/7", "path": "/sys/fs/cgroup"}
-- match: a program is reached by climbing out of one
--   execs {"exe": "/usr/bin/bash", "cmdline": "bash", "requested_path": "/proc/self/fd/7/../../../bin/bash"}
-- match: a log gives it as the working directory
--   execs {"exe": "/usr/bin/dash", "cmdline": "sh", "cwd": "/proc/self/fd/8"}
-- no match: a process substitution
--   files {"exe": "/usr/bin/diff", "op": "open", "access": "r", "requested_path": "/dev/fd/63", "path": "pipe:[7]"}
-- no match: a look at the list of descriptors
--   files {"exe": "/usr/bin/bash", "op": "chdir", "requested_path": "/proc/self/fd", "path": "/proc/9/fd"}
