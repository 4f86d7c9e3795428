//! An event's JSON as OCSF 1.8. A column that has no attribute there is kept in `unmapped`.

mod activity;
mod finding;
mod network;

use porthole_schema::text;
use serde_json::{Map, Value, json};

use crate::json::prune;

const VERSION: &str = "1.8.0";
const OTHER: u32 = 99;
const INFORMATIONAL: i64 = 1;
const VIRTUAL_DEVICE: u32 = 6;

#[derive(Clone, Copy)]
struct Class(u32, &'static str);

const BASE: Class = Class(0, "Base Event");

/// An event, whose own columns are taken as they find a place.
struct Row {
    event: Value,
    table: String,
    own: Map<String, Value>,
}

/// What a table's mapping says of one of its rows.
struct Mapped {
    class: Class,
    /// Its id and its name.
    activity: (u32, String),
    /// Its `actor`, if it has one, is only the process.
    attributes: Value,
}

impl Class {
    fn with(self, id: u32, name: &str, attributes: Value) -> Mapped {
        Mapped { class: self, activity: (id, name.to_owned()), attributes }
    }

    fn category(self) -> &'static str {
        match self.0 / 1000 {
            1 => "System Activity",
            2 => "Findings",
            4 => "Network Activity",
            6 => "Application Activity",
            _ => "Uncategorized",
        }
    }
}

impl Row {
    fn new(mut event: Value) -> Self {
        let table = event["table"].as_str().unwrap_or_default().to_owned();
        let own = if let Value::Object(own) = event[&table].take() { own } else { Map::new() };
        Self { event, table, own }
    }

    fn take(&mut self, column: &str) -> Value {
        self.own.shift_remove(column).unwrap_or_default()
    }

    fn text(&self, column: &str) -> String {
        self.own.get(column).and_then(Value::as_str).unwrap_or_default().to_owned()
    }

    /// Null for a row about no process.
    fn process(&self) -> Value {
        process(&self.event["process_id"], &self.event["pid"], &self.event["exe"])
    }

    /// Its `status_id` and `status_code`.
    fn outcome(&mut self) -> (u32, Value) {
        match self.take("errno").as_i64() {
            None => (0, Value::Null),
            Some(0) => (1, Value::Null),
            Some(errno) => (2, errno.to_string().into()),
        }
    }

    fn mapped(&mut self) -> Mapped {
        let mapped = match self.table.as_str() {
            "lifecycle" => activity::lifecycle(self),
            "execs" => activity::exec(self),
            "files" => Some(activity::file_operation(self)),
            "calls" => Some(activity::tool_call(self)),
            "gaps" => Some(activity::gap(self)),
            "connections" => Some(network::connection(self)),
            "traffic" => Some(network::traffic(self)),
            "dns" => Some(network::lookup(self)),
            "io" => network::http(self),
            "findings" => Some(finding::finding(self)),
            "decisions" => Some(finding::decision(self)),
            _ => None,
        };
        mapped.unwrap_or_else(|| BASE.with(OTHER, &self.table, json!({})))
    }
}

fn file_name(path: &Value) -> Value {
    path.as_str().and_then(|it| it.trim_end_matches('/').rsplit('/').next()).into()
}

fn file(path: &Value, type_id: u32) -> Value {
    json!({ "name": file_name(path).as_str().unwrap_or_default(), "path": path, "type_id": type_id })
}

fn process(id: &Value, pid: &Value, exe: &Value) -> Value {
    const REGULAR_FILE: u32 = 1;
    let program = exe.is_string().then(|| file(exe, REGULAR_FILE));
    match id.is_null() && pid.is_null() {
        true => Value::Null,
        false => json!({ "uid": id, "pid": pid, "name": file_name(exe), "file": program }),
    }
}

fn milliseconds(time: &Value) -> Option<i64> {
    let ns = arrow::compute::kernels::cast_utils::string_to_timestamp_nanos(time.as_str()?).ok()?;
    Some(ns.div_euclid(1_000_000))
}

pub fn translate(event: Value) -> Vec<u8> {
    let mut row = Row::new(event);
    let Mapped { class, activity: (activity_id, activity_name), attributes } = row.mapped();
    let (event, session, process) = (&row.event, &row.event["session"], row.process());
    let tags = session["labels"].as_object().into_iter().flatten();
    let is_verdict = !attributes["action_id"].is_null() || !attributes["is_alert"].is_null();
    let mut whole = json!({
        "class_uid": class.0,
        "class_name": class.1,
        "category_uid": class.0 / 1000,
        "category_name": class.category(),
        "activity_id": activity_id,
        "activity_name": text::shorten(&activity_name, 100),
        "type_uid": class.0 * 100 + activity_id,
        "severity_id": INFORMATIONAL,
        "time": milliseconds(&event["ts"]),
        "metadata": {
            "version": VERSION,
            "product": { "name": "Porthole", "vendor_name": "Porthole", "version": env!("CARGO_PKG_VERSION") },
            "profiles": if is_verdict { &["host", "security_control"][..] } else { &["host"] },
            "uid": event["event_id"],
            "correlation_uid": event["session_id"],
            "sequence": event["seq"],
            "log_name": row.table,
            "log_source": event["witness"],
            "original_time": event["ts"],
            "logged_time": milliseconds(&event["recorded_at"]),
            "is_truncated": event["cut"],
            "tags": Vec::from_iter(tags.map(|(name, value)| json!({ "name": name, "value": value }))),
        },
        "device": {
            "type_id": VIRTUAL_DEVICE,
            "uid": event["session_id"],
            "name": session["name"],
            "hostname": session["host"],
            "owner": { "name": session["owner"] },
            "groups": [{ "name": session["profile"] }],
        },
        "actor": { "process": process, "session": { "uid": event["session_id"] } },
    });
    for (key, value) in attributes.as_object().into_iter().flatten() {
        match key.as_str() {
            "actor" => whole["actor"]["process"] = value.clone(),
            _ => whole[key] = value.clone(),
        }
    }
    if process.is_null() {
        row.own.insert("exe".into(), event["exe"].clone());
    }
    whole["unmapped"] = row.own.into();
    prune(&mut whole);
    whole.to_string().into_bytes()
}
