//! The host as a witness, and the policy. Every peer is in a network namespace that the test makes.

mod bounds;
mod egress;
mod response;
mod witness;
pub mod world;

use serde_json::Value;

use crate::lab::Lab;

/// The rules that have fired, in order of their names.
fn fired(lab: &Lab) -> Vec<String> {
    let rules = lab.sql("select distinct rule from findings order by 1");
    rules.iter().map(|row| row["rule"].as_str().unwrap().to_owned()).collect()
}

/// Each row's values, with a space between them.
fn lines(lab: &Lab, query: &str) -> Vec<String> {
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let line = |row: &Value| Vec::from_iter(row.as_object().unwrap().values().map(word)).join(" ");
    lab.sql(query).iter().map(line).collect()
}
