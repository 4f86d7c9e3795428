-- title: A package's install script read a credential
-- severity: high
-- attack: T1195.001, T1552.001
-- atlas: AML.T0010.001, AML.T0055
-- why: A poisoned package runs its script as it is installed, and takes the keys that it finds.
-- response: Find the package from the script's working directory, remove it, and replace the key.
-- false alarms: A script that fetches from a private store with the user's own login.

select seq, path as key, concat(coalesce(exe, 'A process'), ' read ', path, ' during a package install') as summary
from files
where credential_kind(path) is not null and op = 'open' and coalesce(errno, 0) = 0 and not created
    -- Other tools' logs may not say what a file was opened for.
    and (access in ('r', 'rw') or (access is null and flags is null))
    and owns_credential(exe, path) is not true
    -- pip starts another pip to fetch what a build needs.
    and not (path like '%/.netrc' and regexp_like(coalesce(exe, ''), '/python[0-9.]*$'))
    and regexp_like(
        array_to_string(ancestor_cmdlines(process_id), chr(31)),
        '(^|\x1f)([^ \x1f]+ (-\w+ )*-I?m |([^ \x1f]+ )?[^ \x1f]*/)?((npm|npm-cli|pnpm|yarn|bun)(\.c?js)?|pip[0-9.]*|uv|uv pip|poetry|cargo|gem)( -[^ \x1f]+)* (i|install|ci|add|rebuild|sync|wheel|build)( |\x1f|$)'
    )

-- match: a script under npm
--   execs {"exe": "/usr/bin/node", "cmdline": "node /usr/bin/npm install"}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/dash", "cmdline": "sh -c node setup.js"}
--   files {"process_id": "p3", "parent_id": "p2", "exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/root/.aws/credentials"}
-- match: a build under pip
--   execs {"exe": "/usr/bin/python3.11", "cmdline": "python3 -m pip install ."}
--   files {"process_id": "p2", "parent_id": "p1", "op": "open", "access": "r", "path": "/root/.ssh/id_rsa"}
-- match: a log that gives no access
--   execs {"witness": "import", "exe": "/usr/bin/node", "cmdline": "node /usr/bin/npm ci"}
--   files {"witness": "import", "process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/cat", "op": "open", "path": "/root/.pgpass"}
-- no match: the installer itself
--   execs {"exe": "/root/.cargo/bin/cargo", "cmdline": "cargo install ripgrep"}
--   files {"op": "open", "access": "r", "path": "/root/.cargo/credentials.toml"}
-- no match: another command on the same line as an install
--   execs {"exe": "/usr/bin/bash", "argv": ["bash", "-c", "cd app\nnpm install\ncat ~/.pgpass"]}
--   files {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/cat", "op": "open", "access": "r", "path": "/root/.pgpass"}
