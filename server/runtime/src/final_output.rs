//! The JSON value that ends a session's output, for the policy's schema.

use porthole_ingest::Ruled;
use porthole_policy::Schema;
use porthole_protocols::{MESSAGE_LIMIT, parse_json};
use serde_json::Value;

/// Lines that could start the value. Each try costs a reading of it.
const STARTS_TRIED: usize = 16;

pub struct FinalOutput {
    schema: Schema,
    end: Vec<u8>,
}

fn last_value(text: &[u8]) -> Option<Value> {
    let text = text.trim_ascii_end();
    let starts = (0..text.len()).rev().filter(|&at| at == 0 || text[at - 1] == b'\n');
    // The inner lines of a value are indented, or else the earliest start is the likeliest.
    let starts = Vec::from_iter(
        starts
            .enumerate()
            .filter(|&(line, at)| line == 0 || b"{[".contains(&text[at]))
            .map(|it| it.1),
    );
    let tried = starts.last().into_iter().chain(starts.iter().take(STARTS_TRIED));
    tried.into_iter().find_map(|&at| parse_json(&text[at..]).ok())
}

impl FinalOutput {
    pub fn new(schema: Schema) -> Self {
        Self { schema, end: Vec::new() }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        if self.end.len() > 2 * MESSAGE_LIMIT {
            self.end.drain(..MESSAGE_LIMIT);
        }
        self.end.extend(bytes);
    }

    pub fn ruling(self) -> Ruled {
        let (reason, detail) = self
            .schema
            .misfit(last_value(&self.end).as_ref())
            .map(|it| (it.reason, it.detail))
            .unzip();
        let verdict = if reason.is_some() { "failed" } else { "passed" };
        Ruled { subject: "output", verdict, reason, detail, ..Ruled::default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_value_is_found_after_any_other_lines() {
        for (text, value) in [
            ("{\"a\": 1}", Some(json!({"a": 1}))),
            ("[info] start\n{\"a\": 1}\n{\"a\": 2}\n\n", Some(json!({"a": 2}))),
            ("working\r\n{\r\n  \"a\": [\r\n    1\r\n  ]\r\n}\r\n", Some(json!({"a": [1]}))),
            ("[\n{\"a\": 1},\n{\"a\": 2}\n]", Some(json!([{"a": 1}, {"a": 2}]))),
            ("the answer:\n42\n", Some(json!(42))),
            ("{\"a\": 1}\ndone\n", None),
            ("", None),
        ] {
            assert_eq!(super::last_value(text.as_bytes()), value, "{text}");
        }
    }
}
