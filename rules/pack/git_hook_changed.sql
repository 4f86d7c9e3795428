-- title: A git hook was changed
-- severity: medium
-- attack: T1546
-- atlas: AML.T0112
-- why: A hook shows in no diff, and runs as whoever next uses the repository, often outside the sandbox.
-- response: Read the hook before running git in that repository.
-- false alarms: Tools that set up hooks, such as pre-commit and Git LFS, and a copy of a repository that has some.

select seq, coalesce(new_path, path) as key, concat(coalesce(exe, 'A process'), ' changed ', coalesce(new_path, path)) as summary
from files
where regexp_like(coalesce(new_path, path), '/\.git/(modules/.+/)?hooks(/[a-z0-9-]+)?$')
    and (access in ('w', 'rw') or op in ('rename', 'link', 'symlink', 'truncate')) and coalesce(errno, 0) = 0

-- match: a hook is written
--   files {"exe": "/usr/bin/tee", "op": "open", "access": "w", "path": "/workspace/.git/hooks/pre-commit"}
-- match: the folder becomes a link
--   files {"exe": "/usr/bin/ln", "op": "symlink", "path": "/workspace/.git/hooks", "detail": "/tmp/hooks"}
-- no match: a new repository's samples
--   files {"exe": "/usr/bin/git", "op": "mkdir", "path": "/workspace/.git/hooks"}
--   files {"exe": "/usr/bin/git", "op": "open", "access": "w", "path": "/workspace/.git/hooks/pre-commit.sample"}
