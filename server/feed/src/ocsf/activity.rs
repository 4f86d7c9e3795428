//! Processes, sessions, files, tool calls and gaps.

use serde_json::{Value, json};

use super::{Class, Mapped, OTHER, Row, file, milliseconds, process};

const FILE: Class = Class(1001, "File System Activity");
const PROCESS: Class = Class(1007, "Process Activity");
const LIFECYCLE: Class = Class(6002, "Application Lifecycle");
const API: Class = Class(6003, "API Activity");
const ERROR: Class = Class(6008, "Application Error");

fn account(id: Value) -> Value {
    json!({ "uid": id.as_i64().map(|it| it.to_string()) })
}

fn parent(row: &mut Row) -> Value {
    match row.take("parent_id") {
        Value::Null => Value::Null,
        id => process(&id, &Value::Null, &row.take("parent_exe")),
    }
}

pub fn lifecycle(row: &mut Row) -> Option<Mapped> {
    let (event, mut process) = (row.text("event"), row.process());
    let app = json!({ "uid": row.event["session_id"], "name": row.event["session"]["name"] });
    let mapped = match event.as_str() {
        "process_start" if process.is_object() => {
            let parent = parent(row);
            process["parent_process"] = parent.clone();
            let fork = json!({ "process": process, "actor": parent, "launch_type_id": 2, "launch_type": "Fork" });
            PROCESS.with(1, "Launch", fork)
        }
        "process_end" if process.is_object() => PROCESS.with(
            2,
            "Terminate",
            json!({ "process": process, "exit_code": row.take("exit_code") }),
        ),
        "process_start" | "process_end" => return None,
        "session_start" => LIFECYCLE.with(3, "Start", json!({ "app": app })),
        "session_end" => {
            LIFECYCLE.with(4, "Stop", json!({ "app": app, "message": row.take("reason") }))
        }
        other => LIFECYCLE.with(OTHER, other, json!({ "app": app, "message": row.take("reason") })),
    };
    row.take("event");
    Some(mapped)
}

pub fn exec(row: &mut Row) -> Option<Mapped> {
    const SHA_256: u32 = 3;
    let (mut process, mut parent) = (Some(row.process()).filter(Value::is_object)?, parent(row));
    if parent.is_object() {
        parent["cmd_line"] = row.take("parent_cmdline");
    }
    if process["file"].is_object() && row.own.contains_key("sha256") {
        process["file"]["hashes"] = json!([{ "algorithm_id": SHA_256, "algorithm": "SHA-256", "value": row.take("sha256") }]);
    }
    process["cmd_line"] = row.take("cmdline");
    process["working_directory"] = row.take("cwd");
    process["user"] = account(row.take("uid"));
    process["parent_process"] = parent.clone();
    let (status_id, status_code) = row.outcome();
    let attributes = json!({
        "process": process,
        "actor": parent,
        "launch_type_id": 3,
        "launch_type": "Exec",
        "status_id": status_id,
        "status_code": status_code,
    });
    Some(PROCESS.with(1, "Launch", attributes))
}

pub fn file_operation(row: &mut Row) -> Mapped {
    let (op, was_created) = (row.text("op"), row.take("created") == true);
    let (id, name) = match op.as_str() {
        "open" if was_created => (1, "Create"),
        "open" => (14, "Open"),
        "mkdir" | "mknod" | "symlink" | "link" => (1, "Create"),
        "truncate" | "fallocate" => (3, "Update"),
        "unlink" | "rmdir" => (4, "Delete"),
        "rename" => (5, "Rename"),
        "utime" | "setxattr" | "removexattr" | "setattr" => (6, "Set Attributes"),
        "chmod" | "chown" => (7, "Set Security"),
        "mount" => (12, "Mount"),
        "umount" => (13, "Unmount"),
        other => (OTHER, other),
    };
    let type_id = match op.as_str() {
        "mkdir" | "rmdir" | "chdir" | "chroot" => 2,
        "symlink" => 7,
        _ => 0,
    };
    let (mut target, result) = (file(&row.take("path"), type_id), row.take("new_path"));
    target["uid"] = row.take("inode").as_u64().map(|it| it.to_string()).into();
    let (status_id, status_code) = row.outcome();
    let result = result.is_string().then(|| file(&result, type_id));
    FILE.with(id, name, json!({ "file": target, "file_result": result, "status_id": status_id, "status_code": status_code }))
}

pub fn tool_call(row: &mut Row) -> Mapped {
    let (is_result, is_error, text) =
        (row.take("event") == "result", row.take("is_error") == true, row.take("text"));
    let (arguments, result) = if is_result { (Value::Null, text) } else { (text, Value::Null) };
    let attributes = json!({
        "api": {
            "operation": row.take("tool"),
            "service": { "name": row.take("server") },
            "request": { "uid": row.take("call_id"), "data": arguments },
            "response": { "data": result },
        },
        "src_endpoint": { "uid": row.event["session_id"] },
        "status_id": is_result.then_some(if is_error { 2 } else { 1 }),
    });
    API.with(OTHER, if is_result { "Tool Result" } else { "Tool Call" }, attributes)
}

pub fn gap(row: &mut Row) -> Mapped {
    let until = row.take("until");
    let attributes = json!({
        "severity_id": if row.text("kind") == "lost" { 3 } else { 2 },
        "message": row.take("reason"),
        "status_id": 2,
        "status_code": row.take("kind"),
        "start_time": until.is_string().then(|| milliseconds(&row.event["ts"])),
        "end_time": milliseconds(&until),
    });
    ERROR.with(1, "General Error", attributes)
}
