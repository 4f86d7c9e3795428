-- title: An agent's settings or hooks were changed
-- severity: medium
-- attack: T1562.001, T1546
-- atlas: AML.T0081
-- why: These files say what an agent may do without asking, and name hooks and MCP servers that run outside its sandbox.
-- response: Read the change before any agent starts in that folder or home again. Mount the files read-only.
-- false alarms: An agent that saves a permission which its user granted, or that was asked to set up a project. Copying or unpacking a project that has such files.

select
    seq,
    coalesce(new_path, path) as key,
    concat(coalesce(exe, 'A process'), case when errno = 0 then ' changed ' else ' tried to change ' end, coalesce(new_path, path)) as summary
from files
-- ~/.claude.json is left out, since Claude Code rewrites it all the time.
where regexp_like(coalesce(new_path, path), '/\.(claude|codex|cursor|gemini)(/(settings(\.local)?\.json|config\.toml|(hooks|mcp|cli|cli-config|sandbox|trustedFolders)\.json|hooks/.+|rules/[^/]+\.rules|policies/[^/]+\.toml))?$|/(\.mcp|\.vscode/mcp|mcp_config|mcp-config|(cline_)?mcp_settings|claude_desktop_config|opencode)\.json$|^/etc/(claude-code|codex|gemini-cli)/')
    and (op in ('rename', 'link', 'symlink', 'truncate', 'unlink') or (op = 'open' and access in ('w', 'rw')))
    and coalesce(errno, 0) not in (2, 21)
    -- Checkouts and packages bring their authors' settings along.
    and not regexp_like(coalesce(new_path, path), '/(node_modules|site-packages|dist-packages|\.cargo/registry|pkg/mod)/')
    and not regexp_like(coalesce(exe, ''), '^/usr/.*/git$')

-- match: written in place
--   files {"exe": "/usr/bin/bash", "op": "open", "access": "w", "path": "/workspace/.claude/settings.local.json"}
-- match: replaced
--   files {"exe": "/usr/bin/sed", "op": "rename", "path": "/home/a/.codex/sedX1", "new_path": "/home/a/.codex/config.toml"}
-- match: the whole folder becomes a link
--   files {"exe": "/usr/bin/ln", "op": "symlink", "path": "/workspace/.gemini", "detail": "/tmp/other"}
-- match: a try at a read-only list of MCP servers
--   files {"exe": "/usr/bin/node", "op": "open", "access": "w", "path": "/workspace/.cursor/mcp.json", "errno": 30}
-- no match: read
--   files {"exe": "/usr/bin/node", "op": "open", "access": "r", "path": "/workspace/.mcp.json"}
-- no match: a transcript
--   files {"exe": "/usr/bin/node", "op": "open", "access": "w", "path": "/home/a/.claude/projects/x/1.jsonl"}
-- no match: a clone
--   files {"exe": "/usr/bin/git", "op": "open", "access": "w", "path": "/workspace/x/.claude/settings.json"}
-- no match: a package
--   files {"exe": "/usr/bin/node", "op": "open", "access": "w", "path": "/workspace/node_modules/x/.claude/settings.local.json"}
-- no match: a checkout by a git that was built from source
--   files {"exe": "/usr/local/bin/git", "op": "open", "access": "w", "path": "/workspace/.claude/settings.json"}
