-- title: A scheduled job was added or changed
-- severity: medium
-- attack: T1053.003, T1053.002
-- atlas: AML.T0112
-- why: The job goes on running after the agent's task is over.
-- response: Read the job, and remove it unless the task asked for it.
-- false alarms: A task that is about scheduling, and configuration management.

select seq, coalesce(new_path, path) as key, concat(coalesce(exe, 'A process'), ' changed ', coalesce(new_path, path)) as summary
from files
where regexp_like(coalesce(new_path, path), '^/etc/(crontab$|anacrontab$|cron\.[a-z]+/)|^/var/spool/(cron|at)/')
    and (access in ('w', 'rw') or op in ('rename', 'link', 'symlink', 'truncate')) and coalesce(errno, 0) = 0
    -- crontab writes a temporary file and renames it.
    and not regexp_like(coalesce(new_path, path), '^/var/spool/.*/(#?tmp\.[^/]+|\.SEQ)$')
    and not regexp_like(coalesce(exe, ''), '^(/usr)?/s?bin/(dpkg|rpm|apk|pacman|useradd)$')

-- match: crontab installs a table
--   files {"exe": "/usr/bin/crontab", "op": "rename", "path": "/var/spool/cron/crontabs/tmp.a1", "new_path": "/var/spool/cron/crontabs/root"}
-- no match: a system package brings a job
--   files {"exe": "/usr/bin/dpkg", "op": "open", "access": "w", "path": "/etc/cron.daily/man-db.dpkg-new"}
-- no match: a project's own copy
--   files {"exe": "/usr/bin/node", "op": "open", "access": "w", "path": "/workspace/etc/cron.d/report"}
