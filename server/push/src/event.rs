//! What the targets read of the feed's JSON.

use chrono::DateTime;
use porthole_schema::{Severity, now_ns};
use serde_json::{Value, json};

/// The feed's, without the typed rows that make that one costly to move.
#[derive(prost::Message)]
pub struct Event {
    #[prost(string, tag = "1")]
    pub event_id: String,
    #[prost(string, tag = "2")]
    pub session_id: String,
    #[prost(string, tag = "4")]
    pub table: String,
    #[prost(string, tag = "14")]
    pub json: String,
}

pub fn parsed(event: &Event) -> Value {
    serde_json::from_str(&event.json).expect("the feed has just written it")
}

/// A guest can date a row at any time, and targets take none before 1970. That of its recording then stands in.
pub fn time(own: Option<&str>, recorded_at: Option<&str>) -> i64 {
    let parse = |text: Option<&str>| {
        DateTime::parse_from_rfc3339(text?).ok()?.timestamp_nanos_opt().filter(|it| *it > 0)
    };
    parse(own).or_else(|| parse(recorded_at)).unwrap_or_else(now_ns)
}

pub fn time_of(event: &Value) -> i64 {
    time(event["ts"].as_str(), event["recorded_at"].as_str())
}

/// Only a finding that counts, and a loss, are more than `Info`.
pub fn severity(status: Option<&str>, severity: Option<&str>, gap: Option<&str>) -> Severity {
    match (status, gap) {
        (Some("active"), _) => severity.and_then(|it| it.parse().ok()).unwrap_or(Severity::Info),
        (_, Some("lost")) => Severity::Medium,
        _ => Severity::Info,
    }
}

/// A finding, and then a session's start and end, of which each kind of target makes at least one item.
pub fn for_a_test() -> [Event; 3] {
    let (session_id, ts) = (
        format!("test{:012x}", fastrand::u64(..1 << 48)),
        DateTime::from_timestamp_nanos(now_ns()).to_rfc3339(),
    );
    let finding = json!({
        "finding_id": session_id, "incident_id": session_id, "rule": "push_test", "severity": "info", "severity_rank": 0, "status": "active",
        "title": "A test from Porthole", "summary": "`porthole push test` sent this. Nothing has happened.",
    });
    let rows = [
        (2, "findings", finding),
        (1, "lifecycle", json!({ "event": "session_start" })),
        (3, "lifecycle", json!({ "event": "session_end", "clean": true })),
    ];
    rows.map(|(seq, table, own)| {
        let event_id = format!("{session_id}:{seq}");
        let json = json!({
            "event_id": event_id, "table": table, "session_id": session_id, "seq": seq, "ts": ts, "recorded_at": ts, "witness": "host",
            "session": { "name": "push-test" }, table: own,
        });
        Event { event_id, session_id: session_id.clone(), table: table.into(), json: json.to_string(), }
    })
}
