//! The trace points that gVisor is asked for.

use porthole_abi::slot;
use serde_json::{Value, json};

use super::calls::{self, Use};

/// gVisor silently drops a message with a text that is not UTF-8, so each point has as few as it can.
const WHO: &[&str] = &["time", "thread_id", "group_id", "thread_group_start_time"];
const WHERE: &[&str] = &["cwd"];
const AS_WHOM: &[&str] = &["credentials"];
const BOTH: &[&str] = &["cwd", "credentials"];

/// Names, their optional fields, and their context besides [`WHO`].
const POINTS: &[(&str, &[&str], &[&str])] = &[
    ("container/start", &["env"], AS_WHOM),
    ("sentry/clone sentry/exit_notify_parent sentry/task_exit", &[], &[]),
    ("sentry/execve", &["binary_sha256"], BOTH),
    ("syscall/execve/enter", &[], BOTH),
    ("syscall/execveat/enter", &["fd_path"], BOTH),
    ("syscall/open/exit syscall/creat/exit syscall/chdir/exit", &[], WHERE),
    ("syscall/openat/exit", &["fd_path"], WHERE),
    ("syscall/chroot/exit syscall/socket/exit syscall/socketpair/exit", &[], &[]),
    ("syscall/connect/exit syscall/bind/exit", &["fd_path"], &[]),
    ("syscall/accept/exit syscall/accept4/exit", &["fd_path"], &[]),
    ("syscall/dup/exit syscall/dup2/exit syscall/dup3/exit", &["fd_path"], &[]),
    // Only to learn that a non-blocking connect has succeeded.
    ("syscall/write/exit syscall/writev/exit", &["fd_path"], &[]),
];

/// The JSON for runsc's `--pod-init-config`, with every point and field that `Trace` reads.
pub fn configuration(socket: &str) -> String {
    let mut points: Vec<Value> = Vec::new();
    let mut add = |name: &str, optional: &[&str], context: &[&str]| {
        let context: Vec<&str> = [WHO, context].concat();
        points.push(json!({"name": name, "optional_fields": optional, "context_fields": context}));
    };
    for &(names, optional, context) in POINTS {
        names.split(' ').for_each(|name| add(name, optional, context));
    }
    for number in 0..slot::COMPAT {
        let context: &[&str] = match calls::use_of(number) {
            None => continue,
            Some(Use::Exec) => AS_WHOM,
            Some(Use::Fchdir) => WHERE,
            Some(_) => &[],
        };
        // A raw exit takes its context fields from the entry's point, and has none without it.
        add(&format!("syscall/sysno/{number}/enter"), &[], context);
        add(&format!("syscall/sysno/{number}/exit"), &[], context);
    }
    // A message waits for room for about 0.1 s, and is then dropped and counted.
    let sink = json!({
        "name": "remote",
        "ignore_setup_error": true,
        "config": {"endpoint": socket, "retries": 16, "backoff": "100us", "backoff_max": "10ms"},
    });
    let session =
        json!({"name": "Default", "ignore_missing": true, "points": points, "sinks": [sink]});
    format!("{:#}\n", json!({"trace_session": session}))
}
