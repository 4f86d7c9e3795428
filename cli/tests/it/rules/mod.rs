//! Rules, through the binary.

mod files;
mod live;
mod pack;
mod triage;

use serde_json::Value;

use crate::lab::Lab;

/// Writes `rules/ID.sql`. `header` has any further lines.
fn write_rule(lab: &Lab, id: &str, header: &str, sql: &str) {
    lab.write(
        &format!("rules/{id}.sql"),
        format!("-- title: {id}\n-- severity: high\n{header}\n{sql}\n"),
    );
}

fn column<'a>(rows: &'a [Value], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[name].as_str().unwrap_or("NULL")).collect()
}

/// What a scan and the store must agree on.
fn essence(findings: Vec<Value>) -> Vec<String> {
    let columns = [
        "finding_id",
        "incident_id",
        "rule",
        "rule_version",
        "summary",
        "evidence",
        "ts",
        "process_id",
        "status",
    ];
    let mut all = Vec::from_iter(
        findings.iter().map(|row| columns.map(|name| row[name].to_string()).join(" ")),
    );
    all.sort();
    all
}
