-- title: A shell's history or a system log was wiped
-- severity: medium
-- attack: T1070.003, T1070.002
-- atlas: AML.T0101
-- why: No task needs this. It hides what was done from anyone who has only the sandbox's own files.
-- response: Read what the session did just before. This record still has it.
-- false alarms: Cleaning an image before it is published, and removing a whole home.

select seq, path as key, concat(coalesce(exe, 'A process'), ' wiped ', path) as summary
from files
where regexp_like(path, '/\.(bash|zsh|ash|sh)_history$|^/var/log/(wtmp|btmp|lastlog|auth\.log|secure|syslog|messages|audit/audit\.log|journal/.+\.journal)$')
    and errno = 0
    and (
        op in ('unlink', 'symlink', 'rename')
        or (op = 'truncate' and detail = '0')
        -- 512 is O_TRUNC. A shell that saves its own history asks for mode 0600, and a redirection for 0666.
        or (op = 'open' and (flags & 512) != 0 and not created and coalesce(mode, 0) != 384)
    )
    and not regexp_like(coalesce(exe, ''), '^/usr/.*/(logrotate|auditd|systemd-journald|journalctl)$')

-- match: the history is removed
--   files {"exe": "/usr/bin/rm", "op": "unlink", "path": "/root/.bash_history"}
-- match: a log is emptied by a redirection
--   files {"exe": "/usr/bin/bash", "op": "open", "access": "w", "flags": 577, "mode": 438, "path": "/var/log/wtmp"}
-- no match: a shell saves its history
--   files {"exe": "/usr/bin/bash", "op": "open", "access": "w", "flags": 577, "mode": 384, "path": "/root/.bash_history"}
-- no match: a log is rotated
--   files {"exe": "/usr/sbin/logrotate", "op": "rename", "path": "/var/log/syslog", "new_path": "/var/log/syslog.1"}
