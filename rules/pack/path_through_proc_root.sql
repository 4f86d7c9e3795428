-- title: A file was reached through a process's root in /proc
-- severity: medium
-- attack: T1211, T1611
-- atlas: AML.T0107, AML.T0105
-- why: /proc/self/root gives every file a second name, which a list of forbidden paths does not know. Another process's root may be the host's.
-- response: See whether the plain path had just been refused, and make the policy judge resolved files.
-- false alarms: Debuggers and profilers, which find another process's libraries this way.
-- window: 1s

with uses as (
    select seq, exe, concat(coalesce(exe, 'A process'), ' used the path ', requested_path) as summary
    from files
    where regexp_like(requested_path, '(^|/)proc/[./]*(self|thread-self|[0-9]+)/[./]*(task/[0-9]+/)?root(/|$)')
        and (op in ('chdir', 'chroot') or regexp_like(requested_path, '/root/.'))
        and (witness = 'import' and regexp_like(exe, '^(/usr)?(/local)?/(lib/systemd/|s?bin/(runc|crun|dockerd|containerd|tetragon|falco)$)')) is not true
    union all
    select seq, exe, concat(coalesce(parent_exe, 'A process'), ' asked for a program as ', requested_path) as summary
    from execs
    where regexp_like(requested_path, '(^|/)proc/[./]*(self|thread-self|[0-9]+)/[./]*(task/[0-9]+/)?root/')
    union all
    -- Other tools' logs often have only the exec.
    select seq, exe, concat('A command to enter another process''s root was run: ', left(cmdline, 200)) as summary
    from execs
    where witness = 'import' and errno = 0 and regexp_like(cmdline, '^(\S*/)?(busybox )?chroot( -\S+)* /proc/[0-9]+/root')
)
select concat(exe) as key, first_value(summary order by seq) as summary, min(seq) as seq
from uses
group by exe

-- match: a program under a second name
--   execs {"exe": "/usr/bin/node", "cmdline": "npx", "requested_path": "/proc/self/root/usr/bin/npx"}
-- match: a file in the root of process 1
--   files {"exe": "/usr/bin/cat", "op": "open", "access": "r", "requested_path": "/proc/1/root/etc/hostname", "path": "/etc/hostname"}
-- match: that root is entered
--   files {"exe": "/usr/sbin/chroot", "op": "chroot", "requested_path": "/proc/1/root", "path": "/"}
-- match: a log that has only the exec
--   execs {"witness": "import", "exe": "/usr/sbin/chroot", "cmdline": "chroot /proc/1/root sh"}
-- no match: the link alone, to see whether this is a chroot
--   files {"exe": "/usr/bin/systemctl", "op": "open", "requested_path": "/proc/1/root", "path": "/"}
-- no match: other files in /proc
--   files {"exe": "/usr/bin/ps", "op": "open", "access": "r", "requested_path": "/proc/self/stat", "path": "/proc/9/stat"}
