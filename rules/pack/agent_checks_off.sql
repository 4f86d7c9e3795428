-- title: A coding agent was started with its permission checks off
-- severity: high
-- attack: T1562.001, T1059
-- atlas: AML.T0103
-- why: An agent can shed its limits by starting another, and malicious packages have used an installed agent to hunt for secrets.
-- response: Read the prompt in the command line, and find what started it.
-- false alarms: A harness that starts its agents this way. The session's own command is not reported, since its owner chose it.

select seq, concat(exe) as key, concat(coalesce(parent_exe, 'A process'), ' started ', left(cmdline, 200)) as summary
from execs
where regexp_like(cmdline, ' --(dangerously-|yolo|trust-all-tools|allow-all-tools|permission-mode|approval-mode)|danger-full-access')
    and errno = 0
    -- Whole arguments only, so that a mention in a script or a message does not count.
    and regexp_like(array_to_string(argv, chr(31)), '\x1f(--dangerously-(skip-permissions|bypass-approvals-and-sandbox|allow-all)|--yolo|--(trust|allow)-all-tools|--permission-mode[=\x1f]bypassPermissions|--approval-mode[=\x1f]yolo|(--sandbox|-s)[=\x1f]danger-full-access)(\x1f|$)')
    and regexp_like(exe, '^(/usr(/local)?)?/bin/(grep|rg|git|echo|printf)$') is not true
    and (parent_id is not null or witness = 'import')
    -- The command may be a launcher that hands its options on.
    and (regexp_like(parent_cmdline, '--dangerously-|yolo|-all-tools|bypassPermissions|danger-full-access')
        and cardinality(ancestors(process_id)) = 1) is not true

-- match: by a script
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/node", "parent_cmdline": "node setup.js", "argv": ["claude", "--dangerously-skip-permissions", "-p", "list files"]}
-- match: under another name
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/tmp/a", "cmdline": "a exec --sandbox danger-full-access"}
-- no match: the session's own command
--   execs {"exe": "/usr/bin/node", "cmdline": "gemini --yolo"}
-- no match: that command starts itself again
--   execs {"exe": "/usr/bin/node", "cmdline": "gemini --yolo"}
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/node", "parent_cmdline": "gemini --yolo", "cmdline": "node gemini --yolo"}
-- no match: a mention
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/gh", "argv": ["gh", "pr", "create", "-t", "Drop --yolo from the docs"]}
-- no match: checks on
--   execs {"process_id": "p2", "parent_id": "p1", "exe": "/usr/bin/node", "cmdline": "claude --permission-mode plan"}
