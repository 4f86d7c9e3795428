use crate::column::{Flag, Int, Ints, Labels, Maybe, Text, Texts, Time, Unsigned};
use crate::table::table;

table! {
    /// A session or a process starting or ending, or a pause.
    lifecycle: Lifecycle {
        /// `session_start`, `sensor_start`, `container_start`, `process_start`, `process_end`, `pause`, `limit`, `freeze`, `thaw`, `kill`, `resize`, `import` or `session_end`.
        event: Text,
        /// The process that forked this one. NULL for the command itself.
        parent_id: Maybe<Text>,
        /// `process_start`: the pid that the process itself sees, in its own pid namespace.
        inner_pid: Maybe<Int>,
        /// `process_end`: its code, or NULL after a signal. `session_end`: what `run` exited with.
        exit_code: Maybe<Int>,
        /// The number of the signal that ended it.
        signal: Maybe<Int>,
        /// `pause`: how long the workload was held, in nanoseconds.
        duration_ns: Maybe<Int>,
        /// `pause`: when the workload went on.
        until: Maybe<Time>,
        /// `session_end`: whether the sensor reported everything up to the end.
        clean: Maybe<Flag>,
        /// Why a session did not end cleanly, why it was paused, frozen, thawed or killed, which limit it met, or which probes a sensor loaded. `process_start`: `already running`, if its start was not seen.
        reason: Maybe<Text>,
        /// `session_start`: the session's name. `import`: the file's path.
        name: Maybe<Text>,
        /// `session_start`: who answers for the session. `freeze`, `thaw`, `kill`: who did it, or NULL for the policy.
        owner: Maybe<Text>,
        /// `session_start`: the machine that recorded it.
        host: Maybe<Text>,
        /// `session_start`: the labels that it was given.
        labels: Labels,
        /// `session_start`: the kind of work that it is compared with.
        profile: Maybe<Text>,
        /// `session_start`: the command, quoted as for a shell. `process_start`: that of a process that was already running.
        command: Maybe<Text>,
        /// `session_start`: the path given to `--image`, or `host` for the host's `/usr`.
        image: Maybe<Text>,
        /// `session_start`: the digest of the policy in force.
        policy_digest: Maybe<Text>,
        /// `session_start`: the session that this one reruns. `sensor_start`: the one that it goes on from.
        parent_session_id: Maybe<Text>,
        /// `sensor_start`: the release of the kernel that ran the workload.
        kernel: Maybe<Text>,
        /// `sensor_start`: what ran that kernel, with its version. `container_start`: what started the container.
        runtime: Maybe<Text>,
        /// `import`: the BLAKE3 digest of the file's lines.
        log_digest: Maybe<Text>,
        /// `session_start`: the policy in force, as TOML.
        policy: Maybe<Text>,
        /// `process_start`: the tool call that caused it.
        call_id: Maybe<Text>,
        /// How that is known: `command`, `argument`, `server`, `parent` or `only_call`.
        call_link: Maybe<Text>,
        /// The arguments of `command`.
        argv: Texts,
        /// `session_start`: a guest's variables, or those of `--env` under `--local`, as `NAME=VALUE`.
        environment: Texts,
        /// `session_start`: all else that `rerun` needs, such as the kernel, the mounts and the user. `container_start`: [what the container was given](attaching.md#containers).
        setup: Labels,
        /// `session_start`, `resize`: the terminal's width, if there is one.
        width: Maybe<Int>,
        /// `session_start`, `resize`: its height.
        height: Maybe<Int>,
        /// `sensor_start`: the last `seq` of the parent session that is this one's past too.
        parent_seq: Maybe<Int>,
        /// `session_start`: the W3C trace context that it was started in.
        traceparent: Maybe<Text>,
    }
}

table! {
    /// An exec, failed ones too.
    execs: Exec {
        /// The arguments, as the new program received them. A script's begin with its interpreter.
        argv: Texts,
        /// `argv` joined by spaces.
        cmdline: Text,
        /// The path that the caller gave.
        requested_path: Maybe<Text>,
        /// How `exe` is known, as in `files`.
        path_source: Text,
        /// The `#!` script that was run, resolved. `exe` is then its interpreter.
        script: Maybe<Text>,
        /// The working directory.
        cwd: Maybe<Text>,
        /// The real user.
        uid: Maybe<Int>,
        /// The effective user, after any setuid bit took effect.
        euid: Maybe<Int>,
        /// The real group.
        gid: Maybe<Int>,
        /// The effective group, after any setgid bit took effect.
        egid: Maybe<Int>,
        /// The process that forked this one, even if it has since ended.
        parent_id: Maybe<Text>,
        /// That process's program, when it forked.
        parent_exe: Maybe<Text>,
        /// That process's command line when it forked, up to 32 KiB.
        parent_cmdline: Maybe<Text>,
        /// 0 on success. After a failure the process keeps its old program.
        errno: Int,
        /// The SHA-256 of `exe`. NULL when it changed or vanished before it could be read.
        sha256: Maybe<Text>,
        /// The inode of `exe`.
        inode: Maybe<Unsigned>,
        /// What standard input is: `tty`, `pipe`, `socket` (a network one), `unix`, `file`, `null`, `device` or `closed`.
        stdin_kind: Maybe<Text>,
        /// Whether the program had no name in any folder: a memfd, or a file already deleted.
        fileless: Flag,
        /// Whether `argv` (past 1 MiB, or unreadable) or a path is cut.
        truncated: Flag,
        /// The true size of the arguments in bytes, with a NUL after each.
        argv_bytes: Maybe<Int>,
        /// The tool call that caused it.
        call_id: Maybe<Text>,
        /// How that is known: `command`, `argument`, `server`, `parent` or `only_call`.
        call_link: Maybe<Text>,
        /// What standard output is, as in `stdin_kind`.
        stdout_kind: Maybe<Text>,
        /// The inode of standard input, if it is a pipe or a file.
        stdin_inode: Maybe<Unsigned>,
        /// The inode of standard output, if it is a pipe or a file. Both ends of a pipe have the same.
        stdout_inode: Maybe<Unsigned>,
    }
}

table! {
    /// A system call: a notable one, or any with `--syscalls all`.
    syscalls: Syscall {
        /// Its name, by the table that the caller used: 64-bit or 32-bit.
        name: Text,
        /// Its six argument registers.
        args: Ints,
        /// What it returned: minus `errno` on failure. NULL for a call that does not return.
        ret: Maybe<Int>,
        /// 0 on success.
        errno: Int,
        /// Its main text argument, where it has one: a memfd's name, a mount's type. Or what denied it.
        detail: Maybe<Text>,
        /// Whether it came through the 32-bit entry.
        compat: Flag,
        /// The process that forked this one.
        parent_id: Maybe<Text>,
    }
}

table! {
    /// How often a process made one system call, since its last such row.
    syscall_counts: SyscallCount {
        /// The call's name. `unknown` stands for numbers that no kernel has.
        name: Text,
        /// The number of calls.
        count: Int,
    }
}
