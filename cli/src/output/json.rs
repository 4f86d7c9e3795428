use std::io::Write;

use anyhow::Result;
use porthole_query::{Answer, json_encoder};
use porthole_schema::text::is_unsafe;

/// An object to a line, as they come, with or without an array around them.
pub fn write(answer: Answer, in_array: bool, out: &mut impl Write) -> Result<()> {
    let fields = answer.schema.fields();
    let mut keys: Vec<String> = Vec::new();
    for field in fields {
        // A join can give two columns one name, and a parser would keep only one of them.
        let mut names = [field.name().clone()]
            .into_iter()
            .chain((1..).map(|n| format!("{}_{n}", field.name())));
        let unused = |name: String| {
            Some(format!("{}:", serde_json::Value::String(name))).filter(|key| !keys.contains(key))
        };
        keys.extend(names.find_map(unused));
    }
    let (mut line, mut is_first) = (Vec::new(), true);
    for batch in answer.batches {
        let batch = batch?;
        let encoders =
            fields.iter().zip(batch.columns()).map(|(field, column)| json_encoder(field, column));
        let mut encoders = encoders.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            line.clear();
            line.push(b'{');
            for (index, (key, encoder)) in keys.iter().zip(&mut encoders).enumerate() {
                line.extend((index > 0).then_some(b','));
                line.extend_from_slice(key.as_bytes());
                if encoder.is_null(row) {
                    line.extend_from_slice(b"null")
                } else {
                    encoder.encode(row, &mut line)
                }
            }
            if in_array {
                out.write_all(if std::mem::take(&mut is_first) { b"[\n" } else { b",\n" })?;
            }
            write_escaped(str::from_utf8(&line)?, out)?;
            out.write_all(if in_array { b"}" } else { b"}\n" })?;
        }
    }
    if in_array {
        out.write_all(if is_first { b"[]\n" } else { b"\n]\n" })?;
    }
    Ok(())
}

/// JSON must escape only some of the characters that can command a terminal.
pub fn write_escaped(json: &str, out: &mut impl Write) -> std::io::Result<()> {
    if json.is_ascii() && !json.contains('\x7f') {
        return out.write_all(json.as_bytes());
    }
    json.chars().try_for_each(|character| match is_unsafe(character) {
        true => character
            .encode_utf16(&mut [0; 2])
            .iter()
            .try_for_each(|unit| write!(out, "\\u{unit:04x}")),
        false => write!(out, "{character}"),
    })
}
