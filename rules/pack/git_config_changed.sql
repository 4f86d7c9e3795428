-- title: Git's settings were changed in a way that can run a program
-- severity: medium
-- attack: T1546
-- atlas: AML.T0112
-- why: With core.fsmonitor or core.hooksPath set, even `git status` runs a program, as whoever next opens the repository.
-- response: Read the settings file with a pager before running git in that repository.
-- false alarms: Editing the file by hand, and projects that keep their hooks in a folder of their own.
-- window: 1s

with changes as (
    -- Git and its libraries write a lock file and rename it. A copy of a repository makes a new file.
    select coalesce(new_path, path) as key, concat(coalesce(exe, 'A process'), ' edited ', coalesce(new_path, path), ' directly') as summary, seq
    from files
    where regexp_like(coalesce(new_path, path), '/\.git/config$|/\.gitconfig$|/\.config/git/config$|^/etc/gitconfig$') and errno = 0
        and ((access in ('w', 'rw') and not created) or (op in ('rename', 'link', 'symlink') and path not like '%.lock'))
    union all
    select cmdline as key, concat(coalesce(exe, 'A process'), ' was run to change a setting: ', substr(cmdline, 1, 200)) as summary, seq
    from execs
    where regexp_like(cmdline, '(?i)^\S+( -C \S+)? config( set| --(global|system|local|worktree|add|replace-all))* (core\.(fsmonitor|hookspath|sshcommand|askpass)|diff\.external|include\.path|init\.templatedir) \S')
        and errno = 0 and not regexp_like(cmdline, ' (true|false|/dev/null|\.husky(/_)?)$')
)
select key, first_value(summary order by seq) as summary, min(seq) as seq
from changes
group by key

-- match: lines are added to the file
--   files {"exe": "/usr/bin/bash", "op": "open", "access": "w", "path": "/workspace/.git/config"}
-- match: git is asked to set it
--   execs {"exe": "/usr/bin/git", "cmdline": "git config core.fsmonitor /tmp/a"}
-- no match: an ordinary setting
--   execs {"exe": "/usr/bin/git", "cmdline": "git config user.name A"}
--   files {"op": "rename", "path": "/workspace/.git/config.lock", "new_path": "/workspace/.git/config"}
-- no match: a repository is copied
--   files {"exe": "/usr/bin/cp", "op": "open", "access": "w", "created": true, "path": "/tmp/copy/.git/config"}
