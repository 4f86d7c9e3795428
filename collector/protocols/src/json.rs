//! The parts of JSON that every API here has in common.

use serde_json::Value;

use crate::{Fault, MESSAGE_LIMIT, Tool};

/// Each takes far more memory than text.
const VALUES_LIMIT: usize = 1 << 20;

pub fn parse(bytes: &[u8]) -> Result<Value, Fault> {
    if bytes.len() > MESSAGE_LIMIT {
        return Err(Fault::LongMessage);
    }
    if memchr::memchr_iter(b',', bytes).count() > VALUES_LIMIT {
        return Err(Fault::Json);
    }
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}');
    serde_json::from_str(text)
        .or_else(|_| serde_json::from_str(&without_lone_surrogates(text)))
        .map_err(|_| Fault::Json)
}

/// For a text that another program will act on: which of two equal keys counts is up to each reader.
pub fn parse_strictly(bytes: &[u8]) -> Result<Value, Fault> {
    fn members(value: &Value) -> usize {
        match value {
            Value::Object(all) => all.len() + all.values().map(members).sum::<usize>(),
            Value::Array(items) => items.iter().map(members).sum(),
            _ => 0,
        }
    }
    let (value, mut written, mut is_in_string, mut rest) = (parse(bytes)?, 0, false, bytes);
    while let Some(at) = memchr::memchr3(b'"', b'\\', b':', rest) {
        is_in_string ^= rest[at] == b'"';
        written += usize::from(rest[at] == b':' && !is_in_string);
        rest = &rest[at + 1 + usize::from(rest[at] == b'\\')..];
    }
    if written == members(&value) { Ok(value) } else { Err(Fault::RepeatedKey) }
}

/// JavaScript writes one whenever it cuts a string inside an emoji, and services take that.
fn without_lone_surrogates(text: &str) -> String {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut at) = (text.to_owned(), 0);
    while let Some(escape) =
        text.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)).map(|it| at + it)
    {
        at = escape + 2;
        match (unit(escape), unit(escape + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 10,
            (Some(0xd800..0xe000), _) => mended.replace_range(at..at + 4, "fffd"),
            _ => {}
        }
    }
    mended
}

/// The first of these members that is there.
pub fn any<'a>(object: &'a Value, names: &[&str]) -> &'a Value {
    names.iter().map(|name| &object[name]).find(|it| !it.is_null()).unwrap_or(&Value::Null)
}

/// A list's items, or else the one value.
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

/// A string as it is, and anything else as JSON.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn text_if_any(value: &Value) -> Option<String> {
    Some(text(value)).filter(|text| !text.is_empty())
}

/// The words of a string, or of a list of parts. A part with none, such as an image, is named.
pub fn words<'a>(parts: impl IntoIterator<Item = &'a Value>) -> String {
    let of_part = |part: &Value| match (
        any(part, &["text", "refusal"]),
        &part["resource"]["text"],
        part["type"].as_str(),
    ) {
        (Value::String(text), ..) | (_, Value::String(text), _) => text.clone(),
        (.., Some(kind)) => format!("[{kind}]"),
        _ if !any(part, &["inlineData", "inline_data", "fileData", "file_data"]).is_null() => {
            "[file]".to_owned()
        }
        _ => text(part),
    };
    Vec::from_iter(parts.into_iter().map(of_part)).join("\n")
}

pub fn tool(declared: &Value) -> Tool {
    let hint = |name| declared["annotations"][name].as_bool();
    Tool {
        name: text(any(declared, &["name", "type"])),
        description: text(&declared["description"]),
        schema: text(any(
            declared,
            &["inputSchema", "input_schema", "parameters", "parametersJsonSchema"],
        )),
        is_read_only: hint("readOnlyHint"),
        is_open_world: hint("openWorldHint"),
    }
}
