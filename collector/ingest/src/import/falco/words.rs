//! An alert's text, whose values are not quoted.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

use super::Alert;
use super::day::Day;
use crate::import::lines::{Line, Log, syslog_host};
use crate::import::{Found, times};

/// A field that is set when the command may be longer, or shorter.
pub const DOUBT: &str = "porthole.doubt";

pub static ALERT: LazyLock<Regex> = LazyLock::new(|| {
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

pub fn alert(
    log: &Log,
    line: Line,
    day: &mut Day,
    found: &mut Found,
) -> Result<Option<Alert>, &'static str> {
    let Some(parts) = ALERT.captures(line.text) else {
        day.see(line.text);
        return Ok(None);
    };
    let (prefix, words) = line.text.split_at(parts.get_match().start());
    if prefix.ends_with('"') {
        return Err("its JSON is broken or cut short");
    }
    let ts = match (parts.get(1), parts.get(3)) {
        (Some(date), Some(zone)) => {
            times::rfc3339(&[date.as_str(), &parts[2], zone.as_str()].concat())
        }
        _ => parts[2].parse().ok().and_then(|time| day.at(time, line, prefix, found)),
    };
    let message = &line.text[parts.get_match().end()..];
    let rule = message.split(" | ").next().and_then(|it| it.split(" (").next()).unwrap_or_default();
    let next = log.text[line.offset + line.text.len() + 1..].lines().next();
    Ok(Some(Alert {
        host: syslog_host(prefix).map(Into::into),
        ts: ts.ok_or("its time cannot be read")?,
        rule: rule.to_owned(),
        words: words.to_owned(),
        fields: fields(message, line.is_open || next.is_some_and(|next| !ALERT.is_match(next))),
    }))
}

/// Each value runs to the next key. If the message `may_go_on`, its last value cannot be trusted.
pub fn fields(message: &str, may_go_on: bool) -> Value {
    let whole = message.trim_end();
    let message = whole.strip_suffix(')').filter(|_| !whole.contains(" | ")).unwrap_or(whole);
    let may_go_on = may_go_on && message.len() == whole.len();
    let (mut fields, keys) = (Map::new(), Vec::from_iter(KEY.captures_iter(message)));
    let mut rest = &keys[..];
    while let [key, after @ ..] = rest {
        let is_command = key[1].ends_with("cmdline") || &key[1] == "command";
        let (inside, is_certain) =
            if is_command { keys_inside_command(&key[1], after) } else { (0, true) };
        rest = &after[inside..];
        let end = rest.first().map_or(message.len(), |next| next.get_match().start());
        let value = &message[key.get_match().end()..end];
        let name = LABELS.iter().find(|(label, _)| *label == &key[1]).map_or(&key[1], |it| it.1);
        let is_open = may_go_on && rest.is_empty();
        if name == "proc.cmdline" && (is_open || !is_certain) {
            fields.insert(DOUBT.to_owned(), "".into());
        }
        if value != "<NA>" && (is_command || !is_open) {
            let value = if name == "n_drops" { value.trim_matches('"') } else { value };
            fields.entry(name).or_insert(value.into());
        }
    }
    fields.into()
}

/// How many of the keys after a command are its own words, and whether that is certain.
fn keys_inside_command(own: &str, after: &[Captures]) -> (usize, bool) {
    let can_end = |key: &Captures| AFTER_COMMAND.split(' ').any(|it| it == &key[1]);
    let first = after.iter().position(can_end).unwrap_or(after.len());
    // In the stock rules, `terminal` comes next.
    let stock = (own == "command").then(|| after.iter().rposition(|key| &key[1] == "terminal"));
    stock.flatten().map_or((first, true), |last| (last, last == first))
}
