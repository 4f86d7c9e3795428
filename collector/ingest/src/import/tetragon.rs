//! Tetragon's JSON export.

use serde_json::Value;

use super::event::{
    Actor, Address, Connection, Event, Exec, File, What, access, joined, signal_named,
};
use super::json::{self, Entry, Outcome, number, text};
use super::lines::Log;
use super::skipped::Tally;
use super::{Found, times};

const AT_FDCWD: i64 = -100;

pub fn read(log: &Log, tally: &mut Tally, found: &mut Found) {
    json::read(
        log,
        tally,
        |_| false,
        |entry, _| match entry {
            Entry::Object(object) => take(&object, &mut found.events),
            Entry::Text(_) => Ok(false),
        },
    );
}

fn take(object: &Value, events: &mut Vec<Event>) -> Outcome {
    let is_event = |(key, body): &(&String, &Value)| {
        body.is_object() && (key.starts_with("process_") || *key == "rate_limit_info")
    };
    let Some((kind, body)) = object.as_object().and_then(|fields| fields.iter().find(is_event))
    else {
        return Ok(false);
    };
    let (process, parent) = (&body["process"], &body["parent"]);
    let ts = [&object["time"], &body["time"], &process["start_time"]]
        .into_iter()
        .find_map(|it| times::rfc3339(it.as_str()?));
    let ts = ts.ok_or("it has no time that can be read")?;
    let gap = |reason: &str, lost| What::Gap {
        kind: "lost",
        source: "tetragon",
        reason: reason.to_owned(),
        lost,
    };
    let what = match kind.as_str() {
        "process_exec" if process["binary"].is_string() => Some(exec(process)),
        "process_exec" => return Err("its exec names no program"),
        "process_exit" => {
            let signal = body["signal"].as_str().and_then(signal_named);
            Some(What::Exit {
                code: signal.is_none().then(|| number(&body["status"]).unwrap_or(0)),
                signal,
            })
        }
        "process_connect" | "process_accept" | "process_close" => socket_event(kind, body),
        "process_kprobe" | "process_lsm" | "process_tracepoint" => hook(body),
        "rate_limit_info" => Some(gap(
            "Tetragon's export passed its rate limit",
            number(&body["number_of_dropped_process_events"]),
        )),
        "process_throttle" if body["type"] == "THROTTLE_START" => {
            Some(gap("Tetragon stopped reporting a busy cgroup", None))
        }
        _ => None,
    };
    let what = what.unwrap_or_else(|| {
        let own = body
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !matches!(key.as_str(), "process" | "parent" | "ancestors"));
        let own = Value::Object(own.map(|(key, value)| (key.clone(), value.clone())).collect());
        What::entry(body["function_name"].as_str().unwrap_or(kind), &own.to_string())
    });
    let actor = Actor {
        pid: number(&process["pid"]),
        token: text(&process["exec_id"]),
        exe: text(&process["binary"]),
        parent_pid: number(&parent["pid"]),
        parent_exe: text(&parent["binary"]),
        parent_cmdline: parent["binary"].is_string().then(|| argv(parent).join(" ")),
    };
    // Old releases give times in milliseconds, in which a whole process can come and go.
    let order = match what {
        What::Exec(_) => 0,
        What::Exit { .. } => 2,
        _ => 1,
    };
    events.push(Event {
        host: object["node_name"].as_str().map(Into::into),
        ts,
        order,
        actor,
        what,
    });
    Ok(true)
}

fn exec(process: &Value) -> What {
    let has =
        |flag| process["flags"].as_str().is_some_and(|flags| flags.split(' ').any(|it| it == flag));
    let (credentials, uid) = (&process["process_credentials"], number(&process["uid"]));
    let id = |name: &str| number(&credentials[name]);
    let file = &process["binary_properties"]["file"];
    What::Exec(Box::new(Exec {
        argv: argv(process),
        cwd: process["cwd"]
            .as_str()
            .filter(|cwd| cwd.starts_with('/'))
            .map(|cwd| joined(None, cwd)),
        ids: [id("uid").or(uid), id("euid").or(uid), id("gid"), id("egid")],
        forked: has("clone"),
        fileless: file["inode"].is_object() && number(&file["inode"]["links"]).unwrap_or(0) == 0,
        doubt: (has("truncArgs") || has("errorArgs"))
            .then_some("Tetragon did not read all of an exec's arguments"),
        ..Exec::default()
    }))
}

/// Tetragon leaves out the first argument, wraps one with a space in it in quotes, and escapes nothing.
fn argv(process: &Value) -> Vec<String> {
    let mut argv = Vec::from_iter(text(&process["binary"]));
    let all = process["arguments"].as_str().unwrap_or_default();
    let all = all.strip_prefix(' ').filter(|rest| rest.starts_with('"')).unwrap_or(all);
    let words = Vec::from_iter(all.split(' ').filter(|_| !all.is_empty()));
    let (mut next, mut can_close) = (0, true);
    while let Some(&word) = words.get(next) {
        let is_open = word.starts_with('"')
            && !(word.len() > 1 && word.ends_with('"') && word.matches('"').count() % 2 == 0);
        let length = (is_open && can_close).then(|| quoted_words(&words[next..]));
        can_close &= length != Some(None);
        let whole = words[next..next + length.flatten().unwrap_or(1)].join(" ");
        next += length.flatten().unwrap_or(1);
        argv.push(if length.flatten().is_some() || word == "\"\"" {
            whole[1..whole.len() - 1].to_owned()
        } else {
            whole
        });
    }
    argv
}

/// How many words a quoted argument has: up to a quote that leaves none open, or else to the first.
fn quoted_words(words: &[&str]) -> Option<usize> {
    const LOOK_AHEAD: usize = 1000;
    let (mut quotes, mut first) = (0, None);
    for (count, word) in (1..).zip(words) {
        quotes += word.matches('"').count();
        if count > 1 && word.ends_with('"') {
            if quotes % 2 == 0 {
                return Some(count);
            }
            first.get_or_insert(count);
        }
        if first.is_some_and(|first| count > first + LOOK_AHEAD) {
            break;
        }
    }
    first
}

fn address(fields: &Value, ip: &str, port: &str) -> Option<Address> {
    Some((fields[ip].as_str()?.parse().ok()?, number(&fields[port])))
}

fn protocol(name: &Value) -> Option<String> {
    Some(name.as_str()?.trim_start_matches("IPPROTO_").to_lowercase())
}

fn socket_event(kind: &str, body: &Value) -> Option<What> {
    let flow = Box::new(Connection {
        op: if kind == "process_accept" { "accept" } else { "connect" },
        protocol: protocol(&body["protocol"]),
        local: address(body, "source_ip", "source_port"),
        remote: Some(address(body, "destination_ip", "destination_port")?),
        ..Connection::default()
    });
    if kind != "process_close" {
        return Some(What::Connection(flow));
    }
    let bytes = |name: &str| number(&body["stats"][name]).unwrap_or(0).max(0);
    body["stats"].is_object().then(|| What::Closed {
        flow,
        bytes_out: bytes("bytes_sent"),
        bytes_in: bytes("bytes_received"),
    })
}

/// A policy's hook, if it is one of the usual ones.
fn hook(body: &Value) -> Option<What> {
    let name = body["function_name"].as_str().or(body["event"].as_str())?;
    let call = name
        .strip_prefix("sys_enter_")
        .or_else(|| Some(name.split_once("sys_")?.1).filter(|_| body["event"].is_null()));
    let args = body["args"].as_array().map_or(&[][..], Vec::as_slice);
    let integer = |arg: &Value| {
        ["int_arg", "uint_arg", "long_arg", "size_arg"]
            .into_iter()
            .find_map(|kind| number(&arg[kind]))
    };
    let first = |kind: &str| args.iter().find_map(|arg| arg.get(kind));
    let last_integer = args.iter().rev().find_map(integer);
    let denied =
        matches!(body["action"].as_str(), Some("KPROBE_ACTION_SIGKILL" | "KPROBE_ACTION_OVERRIDE"));
    let result = integer(&body["return"]);
    let errno = result.map(|result| result.min(0).saturating_neg());

    if let Some(socket) = first("sock_arg").filter(|_| name == "tcp_connect") {
        let (local, remote) =
            (address(socket, "saddr", "sport"), Some(address(socket, "daddr", "dport")?));
        let connection = Connection {
            op: "connect",
            protocol: Some("tcp".into()),
            local,
            remote,
            denied,
            ..Connection::default()
        };
        return Some(What::Connection(Box::new(connection)));
    }
    let mut file = File { op: "open", syscall: call.unwrap_or(name).to_owned(), ..File::default() };
    if let Some(path) =
        first("file_arg").or(first("path_arg")).and_then(|file| file["path"].as_str())
    {
        (file.op, file.access) =
            match (call.unwrap_or(name).trim_start_matches("security_"), last_integer) {
                ("read" | "pread64" | "readv", _) | ("file_permission", Some(4)) => {
                    ("open", Some("r"))
                }
                ("write" | "pwrite64" | "writev", _) | ("file_permission", Some(2)) => {
                    ("open", Some("w"))
                }
                ("file_open" | "fd_install", _) => ("open", None),
                ("path_truncate" | "file_truncate", _) => ("truncate", None),
                _ => return None,
            };
        // Old releases leave out the first slash.
        (file.path, file.from_kernel, file.errno) =
            (Some(joined(Some(""), path)), true, errno.or(Some(0)));
    } else if let Some(("open" | "openat", name)) =
        call.zip(first("string_arg").and_then(Value::as_str))
    {
        let is_from_cwd = args.first().and_then(integer).is_none_or(|folder| folder == AT_FDCWD);
        file.path = Some(joined(body["process"]["cwd"].as_str().filter(|_| is_from_cwd), name));
        file.flags = args.iter().skip_while(|arg| arg["string_arg"].is_null()).find_map(integer);
        (file.requested, file.access, file.errno) =
            (Some(name.to_owned()), file.flags.and_then(access), errno);
    } else {
        let (args, detail) =
            (args.iter().map_while(integer).collect(), first("string_arg").and_then(text));
        return Some(What::Syscall { name: call?.to_owned(), args, result, detail });
    }
    Some(What::File(Box::new(file)))
}
