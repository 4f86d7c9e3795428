//! Falco's alerts, as JSON or as text. Each is a row of `logs`, and its event is a row too.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use regex::Regex;
use serde_json::{Map, Value};

use super::event::{
    Actor, Address, Connection, Event, Exec, File, What, access, connect_outcome, errno_named,
    joined, open_flags,
};
use super::json::{self, Entry, Outcome, number, text};
use super::lines::{Line, Log, syslog_host};
use super::skipped::Tally;
use super::{Calendar, Found, times};

static ALERT: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"([0-9]{4}-[0-9-]{5}T)?([0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]+)([+-][0-9:]{4,5}|Z)?";
    let priority = "Emergency|Alert|Critical|Error|Warning|Notice|Informational|Info|Debug";
    Regex::new(&format!("{time}: (?:{priority}) ")).expect("a valid pattern")
});
static KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[ (]([a-z][a-z0-9_.]*)=").expect("a valid pattern"));

/// What the stock rules call each field in their text.
const LABELS: [(&str, &str); 14] = [
    ("evt_type", "evt.type"),
    ("user_uid", "user.uid"),
    ("proc_exepath", "proc.exepath"),
    ("command", "proc.cmdline"),
    ("cmdline", "proc.cmdline"),
    ("pcmdline", "proc.pcmdline"),
    ("pid", "proc.pid"),
    ("ppid", "proc.ppid"),
    ("cwd", "proc.cwd"),
    ("file", "fd.name"),
    ("connection", "fd.name"),
    ("fd_proto", "fd.l4proto"),
    ("flags", "evt.arg.flags"),
    ("res", "evt.res"),
];
/// A command can have `key=value` in it. Only these end one.
const AFTER_COMMAND: &str = "terminal pid ppid exe_flags container_id container container_name image parent gparent pcmdline file connection evt_type cwd";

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

/// The date, for alerts that give only the time of day.
struct Day<'a> {
    log: &'a Log,
    calendar: &'a Calendar,
    last: Option<NaiveDateTime>,
}

pub fn read(
    log: &Log,
    calendar: &Calendar,
    alerted: &mut Alerted,
    tally: &mut Tally,
    found: &mut Found,
) {
    let mut day = Day { log, calendar, last: None };
    json::read(
        log,
        tally,
        |before| ALERT.is_match(before),
        |entry, _| -> Outcome {
            let alert = match entry {
                Entry::Object(object) => of_json(object)?,
                Entry::Text(line) => day.alert(line, found)?,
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
        .unwrap_or_else(|| fields_of(&words));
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

impl Day<'_> {
    fn alert(&mut self, line: Line, found: &mut Found) -> Result<Option<Alert>, &'static str> {
        let Some(parts) = ALERT.captures(line.text) else {
            let started = NaiveDateTime::parse_and_remainder(line.text, "%a %b %e %T %Y");
            self.last = started.ok().map(|(time, _)| time).or(self.last);
            return Ok(None);
        };
        let (prefix, words) = line.text.split_at(parts.get_match().start());
        let ts = match (parts.get(1), parts.get(3)) {
            (Some(date), Some(zone)) => {
                times::rfc3339(&[date.as_str(), &parts[2], zone.as_str()].concat())
            }
            _ => parts[2].parse().ok().and_then(|time| self.at(time, line, prefix, found)),
        };
        let message = &line.text[parts.get_match().end()..];
        let rule =
            message.split(" | ").next().and_then(|it| it.split(" (").next()).unwrap_or_default();
        let (host, ts) =
            (syslog_host(prefix).map(Into::into), ts.ok_or("its time cannot be read")?);
        Ok(Some(Alert {
            host,
            ts,
            rule: rule.to_owned(),
            words: words.to_owned(),
            fields: fields_of(message),
        }))
    }

    fn at(&mut self, time: NaiveTime, line: Line, prefix: &str, found: &mut Found) -> Option<i64> {
        let Self { log, calendar, last } = self;
        found.assumptions.extend(calendar.zone_assumed(&log.name));
        let prefixed = prefix.split(' ').take(2).find_map(times::rfc3339);
        let given = line.wrapped_at.or(prefixed).map(|ns| calendar.date_at(ns));
        let after_last = |last: NaiveDateTime| match (last.time() - time).num_hours() {
            12.. => last.date().succ_opt(),
            _ => Some(last.date()),
        };
        let date: NaiveDate = given.or_else(|| after_last((*last)?)).unwrap_or_else(|| {
            let date = calendar.date_at(log.modified);
            found.assumptions.insert(format!("{} has alerts with no date; {date}, when the file last changed, was assumed for the first", log.name));
            date
        });
        calendar.instant(*last.insert(date.and_time(time)))
    }
}

/// Values are not quoted, so each runs to the next key.
fn fields_of(message: &str) -> Value {
    let message = message.trim_end();
    let message = message.strip_suffix(')').filter(|_| !message.contains(" | ")).unwrap_or(message);
    let (mut fields, mut keys) = (Map::new(), KEY.captures_iter(message).peekable());
    while let Some(key) = keys.next() {
        let is_command = key[1].ends_with("cmdline") || &key[1] == "command";
        while keys
            .next_if(|next| is_command && !AFTER_COMMAND.split(' ').any(|it| it == &next[1]))
            .is_some()
        {}
        let value = &message[key.get_match().end()
            ..keys.peek().map_or(message.len(), |next| next.get_match().start())];
        let name =
            LABELS.iter().find(|(label, _)| *label == &key[1]).map_or(&key[1], |(_, name)| name);
        if value != "<NA>" {
            fields
                .entry(name)
                .or_insert(if name == "n_drops" { value.trim_matches('"') } else { value }.into());
        }
    }
    fields.into()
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
