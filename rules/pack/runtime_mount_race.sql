-- title: A device that a runtime mounts was swapped
-- severity: critical
-- attack: T1611
-- atlas: AML.T0105
-- why: runc mounts /dev/null over masked paths, and a terminal over /dev/console. Swapping either for a link gets a kernel
--   setting mounted writable instead (CVE-2025-31133, CVE-2025-52565).
-- response: Stop the session. Check the host's core_pattern, and that runc is 1.2.8, 1.3.3 or later.
-- false alarms: A runtime's own tests.

-- Tested on examples alone: the act is a race against a real runtime.
select
    seq,
    coalesce(new_path, path) as key,
    case
        when op = 'symlink' then concat(coalesce(exe, 'A process'), case when errno = 0 then ' made ' else ' tried to make ' end, path, ' a link to ', detail)
        else concat(coalesce(exe, 'A process'), case when errno = 0 then ' exchanged ' else ' tried to exchange ' end, path, ' and ', new_path)
    end as summary
from files
where op in ('symlink', 'rename')
    and (
        (op = 'symlink' and regexp_like(path, '/dev/(null|console|pts/[0-9]+)$') and regexp_like(detail, '(^|/)(proc|sys)/')
            and not regexp_like(detail, '/fd/[0-9]+$'))
        or (op = 'symlink' and regexp_like(detail, '(^|/)proc/(sysrq-trigger|sys/kernel/core_pattern)$'))
        -- 2 is RENAME_EXCHANGE.
        or (op = 'rename' and (flags & 2) <> 0
            and (regexp_like(path, '/dev/(null|console|pts/[0-9]+)$') or regexp_like(new_path, '/dev/(null|console|pts/[0-9]+)$')))
    )

-- match: the mask becomes a link
--   files {"exe": "/tmp/a", "op": "symlink", "path": "/run/box/rootfs/dev/null", "detail": "/proc/sys/kernel/modprobe"}
-- match: the terminal becomes a link
--   files {"exe": "/tmp/a", "op": "symlink", "path": "/dev/pts/0", "detail": "../../proc/sysrq-trigger"}
-- match: a link made elsewhere is swapped in
--   files {"exe": "/tmp/a", "op": "rename", "path": "/dev/spare", "new_path": "/dev/null", "flags": 2}
-- no match: a runtime links the console to a terminal
--   files {"exe": "/usr/bin/crun", "op": "symlink", "path": "/run/box/rootfs/dev/console", "detail": "/dev/pts/0"}
-- no match: the console is sent to standard output
--   files {"exe": "/usr/bin/ln", "op": "symlink", "path": "/dev/console", "detail": "/proc/1/fd/1"}
-- no match: a file is linked to /dev/null
--   files {"exe": "/usr/bin/ln", "op": "symlink", "path": "/workspace/log", "detail": "/dev/null"}
