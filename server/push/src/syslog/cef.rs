//! An event as one line: RFC 5424's header, and then ArcSight's Common Event Format.

use std::fmt::Write;
use std::net::IpAddr;

use chrono::{DateTime, SecondsFormat};
use porthole_schema::text::{printable_lines, shorten};
use serde_json::Value;

use crate::{VERSION, event};

/// Receivers split or cut what is over 8 KiB, and the rest could then pass for an event.
const LINE_BYTES: usize = 7900;
/// CEF's own limit for most texts.
const VALUE_BYTES: usize = 1023;
/// `log audit`.
const FACILITY: usize = 13;
/// By rank: syslog's severity, and CEF's.
const SEVERITIES: [(usize, u8); 5] = [(6, 1), (5, 3), (4, 5), (3, 8), (2, 10)];
/// A table's columns that CEF has a key for.
const KEYS: [(&str, &str); 18] = [
    ("summary", "msg"),
    ("cmdline", "msg"),
    ("command", "msg"),
    ("text", "msg"),
    ("op", "act"),
    ("action", "act"),
    ("path", "filePath"),
    ("sha256", "fileHash"),
    ("uid", "suid"),
    ("actor", "suser"),
    ("protocol", "proto"),
    ("domain", "dhost"),
    ("remote_ip", "dst"),
    ("remote_port", "dpt"),
    ("local_ip", "src"),
    ("local_port", "spt"),
    ("verdict", "outcome"),
    ("reason", "reason"),
];

/// With a backslash before each of `special`, in no more than `room` bytes.
fn escaped(text: &str, special: char, room: usize) -> String {
    let mut all = String::new();
    for character in printable_lines(&shorten(text, room)).chars() {
        if all.len() + character.len_utf8().max(2) + '…'.len_utf8() > room {
            return all + "…";
        }
        match character {
            '\n' if special == '=' => all += r"\n",
            '\n' | '\t' => all.push(' '),
            _ if character == special || character == '\\' => all.extend(['\\', character]),
            _ => all.push(character),
        }
    }
    all
}

fn words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// CEF's source is whoever began the flow, and it has other keys for IPv6.
fn key_for(key: &'static str, value: &Value, is_inbound: bool) -> Option<&'static str> {
    let pairs = [["src", "dst"], ["spt", "dpt"], ["shost", "dhost"]];
    let other =
        pairs.iter().find_map(|pair| Some(pair[1 - pair.iter().position(|it| *it == key)?]));
    match (
        other.filter(|_| is_inbound).unwrap_or(key),
        value.as_str().and_then(|it| it.parse::<IpAddr>().ok()),
    ) {
        ("src" | "dst", None) => None,
        ("src", Some(IpAddr::V6(_))) => Some("c6a2"),
        ("dst", Some(IpAddr::V6(_))) => Some("c6a3"),
        (key, _) => Some(key),
    }
}

pub fn line(event: &Value, console: &str) -> String {
    let (table, ts) = (event["table"].as_str().unwrap_or_default(), event::time_of(event));
    let (own, session) = (&event[table], &event["session"]);
    let severity = event::severity(
        event["findings"]["status"].as_str(),
        own["severity"].as_str(),
        event["gaps"]["kind"].as_str(),
    );
    let (level, weight) = SEVERITIES[severity as usize];
    let is_host = |it: &&str| {
        (1..=255).contains(&it.len())
            && it.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    };
    let what = ["event", "op", "kind", "action"]
        .iter()
        .find_map(|it| own[it].as_str())
        .map_or(table.to_owned(), |it| format!("{table} {it}"));
    let mut line = format!(
        "<{}>1 {} {} porthole - {table} - CEF:0|Porthole|Porthole|{VERSION}|{}|{}|{weight}|rt={}",
        8 * FACILITY + level,
        DateTime::from_timestamp_nanos(ts).to_rfc3339_opts(SecondsFormat::Micros, true),
        session["host"].as_str().filter(is_host).unwrap_or("-"),
        escaped(event["findings"]["rule"].as_str().unwrap_or(table), '|', 200),
        escaped(event["findings"]["title"].as_str().unwrap_or(&what), '|', 500),
        ts / 1_000_000,
    );
    let link = own["incident_id"]
        .as_str()
        .map(|id| format!("{console}/incidents/{id}"))
        .unwrap_or_default();
    let mut fields = vec![
        ("externalId", words(&event["event_id"])),
        ("cat", table.to_owned()),
        ("dvchost", words(&session["host"])),
        ("sproc", words(&event["exe"])),
        ("spid", words(&event["pid"])),
    ];
    let mut rest = own.as_object().cloned().unwrap_or_default();
    for (column, key) in KEYS.into_iter().chain((table == "dns").then_some(("name", "dhost"))) {
        let key = key_for(key, &own[column], own["direction"] == "in")
            .filter(|key| fields.iter().all(|it| it.0 != *key));
        let Some((key, value)) = key.zip(own.get(column).map(words)) else { continue };
        // One that may be cut stays among the other columns too, which have more room.
        if value.len() < VALUE_BYTES / 2 {
            rest.shift_remove(column);
        }
        fields.push((key, value));
    }
    rest.retain(|column, _| {
        !["argv", "title", "rule", "severity", "severity_rank"].contains(&column.as_str())
    });
    let custom = [
        ("cs1", "session", words(&event["session_id"])),
        ("cs2", "sessionName", words(&session["name"])),
        ("cs3", "witness", words(&event["witness"])),
        ("cs4", "link", link),
        ("cs5", "labels", words(&session["labels"])),
        (
            "cs6",
            "columns",
            if rest.is_empty() { String::new() } else { Value::from(rest).to_string() },
        ),
    ];
    let mut add = |key: &str, value: &str, most: usize| {
        let room = LINE_BYTES.saturating_sub(line.len() + key.len() + 2).min(most);
        if !value.is_empty() && room >= 16 {
            let _ = write!(line, " {key}={}", escaped(value, '=', room));
        }
    };
    let (first, later) = custom.split_at(1);
    let labelled = |all: &[(&str, &str, String)], add: &mut dyn FnMut(&str, &str, usize)| {
        for (key, label, value) in all.iter().filter(|it| !it.2.is_empty()) {
            add(&format!("{key}Label"), label, VALUE_BYTES);
            add(key, value, 4000);
        }
    };
    labelled(first, &mut add);
    fields.iter().for_each(|(key, value)| add(key, value, VALUE_BYTES));
    labelled(later, &mut add);
    line
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flow_has_the_keys_of_its_direction() {
        let flow = json!({ "direction": "in", "remote_ip": "2001:db8::1", "remote_port": 5, "local_ip": "10.0.0.1", "local_port": 80, "op": "accept" });
        let event = json!({ "event_id": "s:2", "session_id": "s", "table": "connections", "ts": "2026-03-01T00:00:00.123456789Z", "connections": flow });
        assert_eq!(
            line(&event, ""),
            format!(
                "<110>1 2026-03-01T00:00:00.123456Z - porthole - connections - CEF:0|Porthole|Porthole|{VERSION}|connections|connections accept|1|rt=1772323200123 \
                 cs1Label=session cs1=s externalId=s:2 cat=connections act=accept c6a2=2001:db8::1 spt=5 dst=10.0.0.1 dpt=80 cs6Label=columns cs6={{\"direction\":\"in\"}}"
            )
        );
    }

    #[test]
    fn no_text_makes_a_field_or_a_line() {
        let (pieces, mut random) = (
            ["\\", "=", "|", " forged=", "\n", "\r", "\0", "é", "😀", "\u{2028}", "a"],
            fastrand::Rng::with_seed(1),
        );
        for _ in 0..300 {
            let length = random.usize(..1500);
            let text = String::from_iter((0..length).map(|_| pieces[random.usize(..pieces.len())]));
            let own = Value::from_iter(
                KEYS.iter()
                    .map(|it| it.0)
                    .chain(["rule", "title", "other"])
                    .map(|it| (it, text.clone())),
            );
            let event = json!({ "event_id": "s:2", "table": "findings", "exe": text, "session": { "host": text, "name": text }, "findings": own });
            let line = line(&event, "");
            assert!(
                line.len() <= LINE_BYTES
                    && !line.contains(porthole_schema::text::is_unsafe)
                    && line.contains(" externalId=s:2 ")
            );
            let bare = line.replace(r"\\", "");
            let header = bare.split("|rt=").next().unwrap().replace(r"\|", "");
            assert_eq!(header.matches('|').count(), 6, "{line}");
            assert!(
                !bare.split_once("|1|rt=").unwrap().1.contains("forged=") && !bare.ends_with('\\'),
                "{line}"
            );
        }
    }
}
