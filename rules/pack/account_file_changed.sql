-- title: The list of users, or of who may become root, was changed
-- severity: high
-- attack: T1548.003, T1136.001, T1556.003
-- atlas: AML.T0012
-- why: One line in sudoers, passwd or a PAM file gives root to whoever comes next.
-- response: Compare the file with the image's, and undo the change wherever the file outlives the session.
-- false alarms: A set-up script that adds a user. Changes under the system's package manager are not reported.

select
    seq,
    concat(exe) as key,
    concat(coalesce(exe, 'A process'), case when errno = 0 then ' changed ' else ' tried to change ' end, coalesce(new_path, path)) as summary
from files
where regexp_like(coalesce(new_path, path), '^(/host|/proc/[^/]+/root)?/etc/(passwd|g?shadow|group|sudoers|doas\.conf|(sudoers|pam)\.d/[^/]+)$')
    and (op in ('rename', 'link', 'symlink', 'truncate', 'chmod', 'chown', 'mount') or (op = 'open' and access in ('w', 'rw')))
    and regexp_like(exe, '^(/usr)?/s?bin/(dpkg|rpm|apk)$') is not true
    and array_has_any(ancestor_exes(process_id), ['/usr/bin/dpkg', '/usr/bin/rpm', '/sbin/apk']) is not true

-- match: a new file for sudo
--   files {"exe": "/usr/bin/tee", "op": "open", "access": "w", "path": "/etc/sudoers.d/agent"}
-- match: passwd is replaced
--   files {"exe": "/usr/sbin/useradd", "op": "rename", "path": "/etc/passwd+", "new_path": "/etc/passwd"}
-- no match: read
--   files {"exe": "/usr/bin/id", "op": "open", "access": "r", "path": "/etc/passwd"}
-- no match: an image is being built
--   files {"exe": "/usr/bin/tar", "op": "open", "access": "w", "path": "/workspace/rootfs/etc/passwd"}
-- no match: a package adds its user
--   execs {"exe": "/usr/bin/dpkg", "cmdline": "dpkg --configure redis"}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/sbin/useradd", "cmdline": "useradd redis"}
--   files {"process_id": "p2", "op": "rename", "path": "/etc/passwd+", "new_path": "/etc/passwd"}
