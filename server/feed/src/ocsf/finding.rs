//! Findings, and what was decided about them.

use serde_json::{Value, json};

use super::{Class, Mapped, Row};

const DETECTION: Class = Class(2004, "Detection Finding");
/// The attributes of an event that evidence has too.
const OF_EVIDENCE: [&str; 9] = [
    "process",
    "file",
    "src_endpoint",
    "dst_endpoint",
    "connection_info",
    "query",
    "api",
    "http_request",
    "http_response",
];

fn evidence(event: &Value) -> Value {
    let mut row = Row::new(event.clone());
    let attributes = row.mapped().attributes;
    let mut evidence = json!({ "uid": event["event_id"], "name": row.table, "actor": { "process": row.process() } });
    for key in OF_EVIDENCE {
        evidence[key] = attributes[key].clone();
    }
    evidence["data"] = event[&row.table].clone();
    evidence["data"]["ts"] = event["ts"].clone();
    evidence
}

fn technique(id: &Value) -> Value {
    let Some(text) = id.as_str() else { return Value::Null };
    match text.rsplit_once('.').filter(|(_, last)| last.bytes().all(|it| it.is_ascii_digit())) {
        Some((parent, _)) => {
            json!({ "technique": { "uid": parent }, "sub_technique": { "uid": id } })
        }
        None => json!({ "technique": { "uid": id } }),
    }
}

pub fn finding(row: &mut Row) -> Mapped {
    let (status, rule, summary) = (row.text("status"), row.take("rule"), row.take("summary"));
    let (techniques, cited) = ([row.take("attack"), row.take("atlas")], row.take("evidence"));
    let related = |it: &Value| json!({ "uid": format!("{}:{}", it["session_id"].as_str().unwrap_or_default(), it["seq"]) });
    row.take("severity");
    let attributes = json!({
        "severity_id": row.take("severity_rank").as_i64().unwrap_or_default() + 1,
        "status_id": if status == "active" { 1 } else { 3 },
        "is_alert": status == "active",
        "message": summary,
        "finding_info": {
            "uid": row.take("finding_id"),
            "title": row.take("title"),
            "desc": summary,
            "analytic": {
                "type_id": if rule == "baseline_anomaly" { 2 } else { 1 },
                "uid": rule,
                "name": rule,
                "version": row.take("rule_version"),
            },
            "attacks": Vec::from_iter(techniques.iter().filter_map(Value::as_array).flatten().map(technique)),
            "related_events": Vec::from_iter(cited.as_array().into_iter().flatten().map(related)),
        },
        "evidences": Vec::from_iter(row.event["evidence"].as_array().into_iter().flatten().map(evidence)),
    });
    DETECTION.with(1, "Create", attributes)
}

pub fn decision(row: &mut Row) -> Mapped {
    const RESOLVED: u32 = 4;
    let attributes = json!({
        "finding_info": { "uid": row.take("finding_id") },
        "status_id": RESOLVED,
        "status_detail": row.take("decision"),
        "comment": row.take("reason"),
    });
    DETECTION.with(3, "Close", attributes)
}
