//! What the Sigma parser would misread, or not survive, is taken out of a file before it sees it.

use std::collections::HashSet;

use serde::Deserialize;
use yaml_serde::Value;

use super::{Refusal, refuse};

/// The parser recurses for each `not` and each bracket.
const NESTING_LIMIT: usize = 250;
const LEVELS: [&str; 5] = ["informational", "low", "medium", "high", "critical"];

/// The documents that are fit, as YAML, and why each other one is not, with its id or title.
pub fn screen(text: &str) -> (String, Vec<(Option<String>, Refusal)>) {
    let words =
        HashSet::from_iter(text.split(|it: char| !it.is_alphanumeric() && !".+-".contains(it)));
    let (mut fit, mut refused) = (Vec::new(), Vec::new());
    for document in yaml_serde::Deserializer::from_str(text) {
        let mut document = match Value::deserialize(document) {
            Ok(Value::Null) => continue,
            Ok(document) => document,
            // The parser says it again, with its line.
            Err(_) => return (text.to_owned(), Vec::new()),
        };
        match check(&mut document, &words) {
            Ok(()) => fit.extend(yaml_serde::to_string(&document)),
            Err(refusal) => {
                let id = ["id", "name", "title"].into_iter().find_map(|key| document[key].as_str());
                refused.push((id.map(str::to_owned), refusal));
            }
        }
    }
    (fit.join("---\n"), refused)
}

fn check(document: &mut Value, words: &HashSet<&str>) -> Result<(), Refusal> {
    if let Some(fields) = document.as_mapping_mut() {
        fields.remove("status");
    }
    if let Some(level) = document.get_mut("level").filter(|it| !it.is_null()) {
        let named = level.as_str().unwrap_or_default().to_lowercase();
        if !LEVELS.contains(&named.as_str()) {
            return refuse("level:", format!("its level is none of {}", LEVELS.join(", ")));
        }
        *level = named.into();
    }
    for section in ["detection", "filter", "correlation"].map(|key| &document[key]) {
        for condition in scalars(&section["condition"]).into_iter().filter_map(Value::as_str) {
            if condition.contains('|') {
                return refuse(
                    "condition:",
                    "its condition counts with `|`, which Sigma has dropped; write a correlation",
                );
            }
            if condition.matches("not").count() + condition.matches('(').count() > NESTING_LIMIT {
                return refuse(
                    "condition:",
                    format!("its condition has more than {NESTING_LIMIT} brackets and `not`s"),
                );
            }
        }
        for value in scalars(section) {
            if let Value::Number(number) = value
                && !words.contains(number.to_string().as_str())
            {
                return refuse(
                    "detection:",
                    format!(
                        "YAML reads one of its values as the number {number}; put it in quotes"
                    ),
                );
            }
        }
    }
    Ok(())
}

fn scalars(value: &Value) -> Vec<&Value> {
    match value {
        Value::Sequence(items) => items.iter().flat_map(scalars).collect(),
        Value::Mapping(fields) => fields.values().flat_map(scalars).collect(),
        scalar => vec![scalar],
    }
}
