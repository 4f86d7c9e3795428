//! The JSON objects in a log: one to a line, pretty-printed or in an array, among other text.

use serde_json::Value;

use super::lines::{Line, Log};
use super::skipped::Tally;

pub enum Entry<'a> {
    Object(Value),
    /// A line that begins no object.
    Text(Line<'a>),
}

/// What came of an entry: `Ok(false)` if it is none of the format's business.
pub type Outcome = Result<bool, &'static str>;

/// `is_text` tells a line that is an entry itself, and may have braces in it.
pub fn read<'a>(
    log: &'a Log,
    tally: &mut Tally,
    is_text: impl Fn(&str) -> bool,
    mut take: impl FnMut(Entry<'a>, Line<'a>) -> Outcome,
) {
    // Where the last object ended, and why it was of no use.
    let (mut done, mut refusal) = (0, None);
    for line in log.lines() {
        let end = line.offset + line.text.len();
        if let Some(why) = refusal.filter(|_| done > line.offset) {
            tally.lose(line, why);
        }
        while done < end {
            let start = done.max(line.offset);
            let rest = &log.text[start..end];
            let brace =
                rest.find('{').filter(|&brace| start > line.offset || !is_text(&rest[..brace]));
            let Some(brace) = brace else {
                if !rest.trim_matches([' ', '\t', ',', '[', ']', '\0']).is_empty()
                    && start == line.offset
                {
                    match take(Entry::Text(line), line) {
                        Ok(true) => tally.use_entry(),
                        Ok(false) => tally.pass_over(line),
                        Err(why) => tally.lose(line, why),
                    }
                }
                break;
            };
            let mut values =
                serde_json::Deserializer::from_str(&log.text[start + brace..]).into_iter();
            let Some(Ok(object)) = values.next() else {
                let is_json =
                    rest[brace + 1..].trim_start().chars().next().is_none_or(|it| it == '"');
                if is_json || brace == 0 {
                    tally.lose(line, "its JSON is broken or cut short")
                } else {
                    tally.pass_over(line)
                }
                break;
            };
            done = start + brace + values.byte_offset();
            refusal = match take(Entry::Object(object), line) {
                Ok(true) => None,
                Ok(false) => Some("it is JSON of another kind"),
                Err(why) => Some(why),
            };
            match refusal {
                None => tally.use_entry(),
                Some(why) => tally.lose(line, why),
            }
        }
    }
}

/// Protobuf's JSON has large numbers as strings, and some pipelines turn all of them into such.
pub fn number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

pub fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}
