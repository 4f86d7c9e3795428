-- title: A program was set to start by itself
-- severity: medium
-- attack: T1543.002, T1547.013, T1037.004
-- atlas: AML.T0112
-- why: A systemd unit, a boot script or an autostart entry runs at each boot or login, long after the agent's task.
-- response: Read the file, and disable it unless the task asked for it.
-- false alarms: Setting up a service on purpose.

select seq, coalesce(new_path, path) as key, concat(coalesce(exe, 'A process'), ' changed ', coalesce(new_path, path)) as summary
from files
where regexp_like(coalesce(new_path, path), '/\.config/(autostart|systemd/user)/|/\.local/share/systemd/user/|^(/etc|/usr/lib|/usr/local/lib|/lib)/systemd/(system|user)(-generators)?/|^/etc/(rc\.local$|init\.d/|xdg/autostart/)')
    and (access in ('w', 'rw') or op in ('rename', 'link', 'symlink', 'truncate')) and coalesce(errno, 0) = 0
    and not regexp_like(coalesce(exe, ''), '^(/usr)?/s?bin/(dpkg|rpm|apk|pacman|useradd)$')
    and coalesce(parent_exe, '') != '/usr/bin/dpkg'

-- match: a user's unit
--   files {"exe": "/usr/bin/python3.11", "op": "open", "access": "w", "path": "/home/a/.config/systemd/user/sync.service"}
-- match: a unit is enabled
--   files {"exe": "/usr/bin/ln", "op": "symlink", "path": "/etc/systemd/system/multi-user.target.wants/sync.service"}
-- no match: a unit in a project
--   files {"exe": "/usr/bin/node", "op": "open", "access": "w", "path": "/workspace/deploy/systemd/system/sync.service"}
