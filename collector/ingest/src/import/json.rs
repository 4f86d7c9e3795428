//! The JSON objects in a log: one to a line, pretty-printed or in an array, among other text.

use serde_json::Value;

use super::lines::{Line, Log};
use super::skipped::Tally;

const PREFIXED_LINES: usize = 2000;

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
    let mut lines = log.lines();
    while let Some(line) = lines.next() {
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
                if !rest.trim_matches([' ', '\t', ',', '[', ']']).is_empty() && start == line.offset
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
            let plain = values.next().and_then(Result::ok);
            let plain = plain.map(|object| (object, start + brace + values.byte_offset()));
            let Some((object, object_end)) = plain.or_else(|| behind_prefixes(line, lines.clone()))
            else {
                let is_json =
                    rest[brace + 1..].trim_start().chars().next().is_none_or(|it| it == '"');
                if is_json || brace == 0 {
                    tally.lose(line, "its JSON is broken or cut short")
                } else {
                    tally.pass_over(line)
                }
                break;
            };
            done = object_end;
            if is_start_up_text(&object) {
                refusal = None;
                tally.pass_over(line);
                continue;
            }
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

/// A pretty-printed object with a prefix on each of its lines, and where it ends.
fn behind_prefixes<'a>(
    first: Line,
    rest: impl Iterator<Item = Line<'a>>,
) -> Option<(Value, usize)> {
    let words = first.text.strip_suffix(" {")?.split(' ').filter(|word| !word.is_empty()).count();
    let mut object = String::from("{");
    for line in rest.take(PREFIXED_LINES) {
        let own =
            (0..words).try_fold(line.text, |text, _| Some(text.trim_start().split_once(' ')?.1))?;
        object += own;
        if own.starts_with('}') {
            return Some((serde_json::from_str(&object).ok()?, line.offset + line.text.len()));
        }
        if !own.starts_with([' ', '\t']) {
            return None;
        }
    }
    None
}

/// Both tools can write their own messages as JSON.
fn is_start_up_text(object: &Value) -> bool {
    object["level"].is_string() && object["msg"].is_string()
}

/// Protobuf's JSON has large numbers as strings, and some pipelines turn all of them into such.
pub fn number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

pub fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}
