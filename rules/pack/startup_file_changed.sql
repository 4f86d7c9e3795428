-- title: A shell's startup file was changed
-- severity: medium
-- attack: T1546.004
-- atlas: AML.T0112
-- why: Every later shell runs the file, and outside the sandbox too if the home is shared.
-- response: Read what was added, and undo it before anyone opens a shell there.
-- false alarms: Installers that add themselves to the PATH.

select seq, coalesce(new_path, path) as key, concat(coalesce(exe, 'A process'), ' changed ', coalesce(new_path, path)) as summary
from files
where regexp_like(coalesce(new_path, path), '/\.(bashrc|bash_(profile|login|logout|aliases)|profile|zshrc|zshenv|zprofile|zlogin)$|/\.config/fish/(config\.fish$|conf\.d/)|^/etc/(profile(\.d/|$)|bash\.bashrc$|bashrc$|zsh/|environment$)')
    and (access in ('w', 'rw') or op in ('rename', 'link', 'symlink', 'truncate')) and coalesce(errno, 0) = 0
    and not regexp_like(coalesce(new_path, path), '/(node_modules|site-packages)/')
    and not regexp_like(coalesce(exe, ''), '^(/usr)?/s?bin/(dpkg|rpm|apk|pacman|useradd)$')
    -- A repository may hold such files.
    and not (regexp_like(coalesce(exe, ''), '^/usr/.*/git$') and not regexp_like(coalesce(new_path, path), '^(/root|/home/[^/]+)/\.|^/etc/'))

-- match: a line is added
--   files {"exe": "/usr/bin/bash", "op": "open", "access": "w", "path": "/home/a/.bashrc"}
-- match: another file is moved into its place
--   files {"exe": "/usr/bin/mv", "op": "rename", "path": "/tmp/a", "new_path": "/etc/profile.d/a.sh"}
-- no match: it is only read
--   files {"exe": "/usr/bin/bash", "op": "open", "access": "r", "path": "/home/a/.bashrc"}
-- no match: a repository of such files is cloned
--   files {"exe": "/usr/bin/git", "op": "open", "access": "w", "path": "/workspace/dotfiles/.bashrc"}
