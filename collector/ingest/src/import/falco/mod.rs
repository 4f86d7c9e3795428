//! Falco's alerts, as JSON or as text. Each is a row of `logs`, and its event is a row too.

mod day;
mod words;

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use crate::import::event::{
    Actor, Address, Connection, Event, Exec, File, What, access, connect_outcome, errno_named,
    joined, open_flags,
};
use crate::import::json::{self, Entry, Outcome, number, text};
use crate::import::lines::Log;
use crate::import::skipped::Tally;
use crate::import::{Calendar, Found, times};

/// Several rules can alert on one event: where its row is, and how many fields it was made from.
#[derive(Default)]
pub struct Alerted(HashMap<EventKey, (usize, usize)>);

/// Machine, time, call and command.
type EventKey = (Option<Arc<str>>, i64, String, String);

struct Alert {
    host: Option<Arc<str>>,
    ts: i64,
    rule: String,
    words: String,
    fields: Value,
}

pub fn read(
    log: &Log,
    calendar: &Calendar,
    alerted: &mut Alerted,
    tally: &mut Tally,
    found: &mut Found,
) {
    let mut day = day::Day::new(log, calendar);
    json::read(
        log,
        tally,
        |before| words::ALERT.is_match(before),
        |entry, _| -> Outcome {
            let alert = match entry {
                Entry::Object(object) => of_json(object)?,
                Entry::Text(line) => words::alert(log, line, &mut day, found)?,
            };
            Ok(alert.map(|alert| alerted.add(alert, &mut found.events)).is_some())
        },
    );
}

fn of_json(mut object: Value) -> Result<Option<Alert>, &'static str> {
    let Some(rule) = text(&object["rule"]).filter(|_| object["priority"].is_string()) else {
        return Ok(None);
    };
    let words = text(&object["output"]).or(text(&object["message"])).unwrap_or_default();
    let fields = Some(object["output_fields"].take())
        .filter(Value::is_object)
        .unwrap_or_else(|| words::fields(&words, false));
    let ts = object["time"].as_str().and_then(times::rfc3339).or(fields["evt.time"].as_i64());
    let (host, ts) =
        (object["hostname"].as_str().map(Into::into), ts.ok_or("it has no time that can be read")?);
    Ok(Some(Alert {
        host,
        ts,
        rule,
        words: if words.is_empty() { fields.to_string() } else { words },
        fields,
    }))
}

impl Alerted {
    fn add(&mut self, Alert { host, ts, rule, words, fields }: Alert, events: &mut Vec<Event>) {
        let actor = Actor {
            pid: number(&fields["proc.pid"]),
            exe: text(&fields["proc.exepath"]),
            parent_pid: number(&fields["proc.ppid"]),
            parent_exe: text(&fields["proc.pexepath"]),
            parent_cmdline: text(&fields["proc.pcmdline"]),
            token: None,
        };
        let event =
            |what, order| Event { host: host.clone(), ts, order, actor: actor.clone(), what };
        if let Some(what) = what(&fields) {
            let [call, command] =
                ["evt.type", "proc.cmdline"].map(|name| text(&fields[name]).unwrap_or_default());
            let known =
                fields.as_object().map_or(0, |all| all.values().filter(|it| !it.is_null()).count());
            let (place, best) =
                self.0.entry((host.clone(), ts, call, command)).or_insert((events.len(), 0));
            if *place == events.len() {
                events.push(event(what, 0));
            } else if known > *best {
                events[*place] = event(what, 0);
            }
            *best = known.max(*best);
        }
        events.push(event(What::entry(&rule, &words), 1));
    }
}

fn what(fields: &Value) -> Option<What> {
    if let Some(lost) = number(&fields["n_drops"]) {
        return Some(What::Gap {
            kind: "lost",
            source: "falco",
            reason: "Falco dropped system calls".to_owned(),
            lost: Some(lost),
        });
    }
    let errno = fields["evt.res"]
        .as_str()
        .map_or(Some(0), |name| if name == "SUCCESS" { Some(0) } else { errno_named(name) });
    let call = fields["evt.type"].as_str()?;
    let name = text(&fields["fd.name"]);
    Some(match call {
        "execve" | "execveat" => {
            let flags = fields["evt.arg.flags"]
                .as_str()
                .or(fields["exe_flags"].as_str())
                .unwrap_or_default();
            let uid = number(&fields["user.uid"]);
            What::Exec(Box::new(Exec {
                argv: fields["proc.cmdline"].as_str()?.split(' ').map(str::to_owned).collect(),
                cwd: fields["proc.cwd"]
                    .as_str()
                    .filter(|cwd| cwd.starts_with('/'))
                    .map(|cwd| joined(None, cwd)),
                ids: [uid, uid, number(&fields["group.gid"]), None],
                errno: errno.unwrap_or(0),
                doubt: fields[words::DOUBT]
                    .is_string()
                    .then_some("Falco's text does not show for certain where a command ends"),
                fileless: flags.contains("EXE_FROM_MEMFD"),
                ..Exec::default()
            }))
        }
        "open" | "openat" | "openat2" | "creat" => {
            let named = fields["evt.arg.flags"].as_str().unwrap_or_default();
            let flags = open_flags(named);
            let (path, created) = (Some(name?), named.contains("O_F_CREATED"));
            let file = File {
                op: "open",
                path,
                access: flags.and_then(access),
                errno,
                created,
                flags,
                syscall: call.to_owned(),
                ..File::default()
            };
            What::File(Box::new(file))
        }
        "connect" | "accept" | "accept4" | "sendto" | "sendmsg" => {
            let op = ["connect", "accept", "send"].into_iter().find(|op| call.starts_with(op))?;
            let errno =
                connect_outcome(errno.filter(|_| op != "connect" || fields["evt.res"].is_string()));
            What::Connection(Box::new(Connection { errno, ..connection(op, &name?, fields) }))
        }
        _ => return None,
    })
}

/// Its name is `CLIENT:PORT->SERVER:PORT`, or two kernel addresses and a path.
fn connection(op: &'static str, name: &str, fields: &Value) -> Connection {
    let address = |text: &str| -> Option<Address> {
        let (ip, port) = text.rsplit_once(':')?;
        Some((ip.trim_matches(['[', ']']).parse().ok()?, Some(port.parse::<u16>().ok()?.into())))
    };
    let (client, server) = name.split_once("->").unwrap_or(("", name));
    let (local, remote) = if op == "accept" {
        (address(server), address(client))
    } else {
        (address(client), address(server))
    };
    let socket_path =
        name.split_once(' ').map(|(_, path)| path.to_owned()).filter(|_| remote.is_none());
    let protocol =
        if socket_path.is_some() { Some("unix".to_owned()) } else { text(&fields["fd.l4proto"]) };
    Connection { op, protocol, local, remote, socket_path, ..Connection::default() }
}
