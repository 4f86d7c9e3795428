//! One field's values and modifiers. Text becomes a regular expression, in which `%` and `_` are
//! plain and letter case is one flag.

use data_encoding::BASE64;
use porthole_query::literal;
use rsigma_parser::{
    DetectionItem, FieldSpec, Modifier, SigmaString, SigmaValue, SpecialChar, StringPart,
};

use super::detection::{all, any};
use super::sources::{Source, USER};
use super::{Refusal, refuse};

const DASHES: &str = "-/–—―";
const COMPARISONS: [(Modifier, &str); 4] =
    [(Modifier::Gt, ">"), (Modifier::Gte, ">="), (Modifier::Lt, "<"), (Modifier::Lte, "<=")];

pub fn sql(item: &DetectionItem, source: &Source) -> Result<String, Refusal> {
    use Modifier::{Day, Expand, Hour, Minute, Month, Week, Year};
    let DetectionItem { field, values } = item;
    let name = field.name.as_deref().unwrap_or("detection:");
    if field.has_modifier(Expand) {
        return refuse(name, "it has placeholders (`expand`); write their values in");
    }
    if [Minute, Hour, Day, Week, Month, Year].into_iter().any(|it| field.has_modifier(it)) {
        return refuse(name, format!("{name} is not a time"));
    }
    let columns = match &field.name {
        Some(name) => vec![source.field(name)?],
        None => source.fields().map(|(_, sql)| sql).filter(|sql| !sql.contains("_id")).collect(),
    };
    if columns == [USER]
        && let Some(user) = values.iter().find(|it| !is_known_user(it))
    {
        return refuse(
            name,
            format!("it names the user `{user}`; the record has only root, and others' numbers"),
        );
    }
    let test = |values: &[SigmaValue]| {
        let tests =
            columns.iter().map(|column| one_of(&format!("({column})"), field, values, source));
        Ok(any(tests.collect::<Result<_, _>>()?))
    };
    let sql = match field.has_modifier(Modifier::All) {
        true => all(values.chunks(1).map(test).collect::<Result<_, _>>()?),
        false => test(values)?,
    };
    Ok(match field.has_modifier(Modifier::Neq) {
        true => format!("(({}) is not null and not {sql})", columns[0]),
        false => sql,
    })
}

fn is_known_user(value: &SigmaValue) -> bool {
    let is_part = |part: &StringPart| match part {
        StringPart::Plain(text) => {
            "root".contains(&text.to_lowercase()) || text.parse::<u32>().is_ok()
        }
        StringPart::Special(_) => true,
    };
    !matches!(value, SigmaValue::String(text) if !text.parts.iter().all(is_part))
}

fn one_of(
    column: &str,
    field: &FieldSpec,
    values: &[SigmaValue],
    source: &Source,
) -> Result<String, Refusal> {
    let (has, name) =
        (|modifier| field.has_modifier(modifier), field.name.as_deref().unwrap_or("detection:"));
    let (mut tests, mut patterns) = (Vec::new(), Vec::new());
    for value in values {
        let text = value.to_string();
        if has(Modifier::Exists) {
            tests.push(format!(
                "{column} is {} null",
                if matches!(text.as_str(), "true" | "yes") { "not" } else { "" }
            ));
        } else if *value == SigmaValue::Null {
            tests.push(format!("{column} is null"));
        } else if has(Modifier::Re) {
            let flags = [
                (Modifier::IgnoreCase, "(?i)"),
                (Modifier::Multiline, "(?m)"),
                (Modifier::DotAll, "(?s)"),
            ];
            let pattern =
                String::from_iter(flags.into_iter().filter(|it| has(it.0)).map(|it| it.1)) + &text;
            tests.push(format!("regexp_like({column}, {})", literal(&pattern)));
        } else if has(Modifier::Cidr) {
            if text.parse::<ipnet::IpNet>().is_err() && text.parse::<std::net::IpAddr>().is_err() {
                return refuse(&text, format!("`{text}` is not a network such as 10.0.0.0/8"));
            }
            tests.push(format!("cidr_match({column}, {})", literal(&text)));
        } else if has(Modifier::FieldRef) {
            let other = format!("({})", source.field(&text)?);
            let [own, other] = [column, &other].map(|it| {
                if has(Modifier::Cased) { it.to_owned() } else { format!("lower({it})") }
            });
            let functions = [
                (Modifier::Contains, "contains"),
                (Modifier::StartsWith, "starts_with"),
                (Modifier::EndsWith, "ends_with"),
            ];
            let function = functions.into_iter().find(|it| has(it.0));
            tests.push(function.map_or(format!("{own} = {other}"), |(_, function)| {
                format!("{function}({own}, {other})")
            }));
        } else if let Some((_, sign)) = COMPARISONS.into_iter().find(|it| has(it.0)) {
            let Some(number) = text.parse::<f64>().ok().filter(|it| it.is_finite()) else {
                return refuse(
                    name,
                    format!("{name} is compared with `{text}`, which is not a number"),
                );
            };
            tests.push(format!("try_cast({column} as double) {sign} {number:?}"));
        } else {
            patterns.extend(
                patterns_of(value, field)
                    .map(Ok)
                    .unwrap_or_else(|| refuse(name, "a value with wildcards cannot be encoded"))?,
            );
        }
    }
    if !patterns.is_empty() {
        let is_open = |modifier| has(modifier) || has(Modifier::Contains) || field.is_keyword();
        let (start, end) = (
            if is_open(Modifier::EndsWith) { "" } else { "^" },
            if is_open(Modifier::StartsWith) { "" } else { "$" },
        );
        let flags = if has(Modifier::Cased) { "s" } else { "is" };
        let pattern = format!("(?{flags}){start}(?:{}){end}", patterns.join("|"));
        tests.push(format!("regexp_like({column}, {})", literal(&pattern)));
    }
    // A field that the event lacks matches nothing, so `not` of it is true.
    Ok(any(tests.into_iter().map(|test| format!("({test}) is true")).collect()))
}

fn patterns_of(value: &SigmaValue, field: &FieldSpec) -> Option<Vec<String>> {
    let has = |modifier| field.has_modifier(modifier);
    let text = match value {
        SigmaValue::String(text) => text.clone(),
        other => SigmaString::from_raw(&other.to_string()),
    };
    if has(Modifier::Base64) || has(Modifier::Base64Offset) {
        let plain = text.as_plain()?;
        let units =
            || has(Modifier::Utf16).then_some(0xfeff).into_iter().chain(plain.encode_utf16());
        let bytes: Vec<u8> = match () {
            () if has(Modifier::Utf16be) => units().flat_map(u16::to_be_bytes).collect(),
            () if has(Modifier::Wide) || has(Modifier::Utf16) => {
                units().flat_map(u16::to_le_bytes).collect()
            }
            () => plain.as_bytes().to_vec(),
        };
        let spellings = if has(Modifier::Base64) {
            vec![BASE64.encode(&bytes)]
        } else {
            (0..3).map(|shift| shifted(&bytes, shift)).collect()
        };
        return Some(spellings.iter().map(|it| regex::escape(it)).collect());
    }
    let mut pattern = String::new();
    for part in &text.parts {
        match part {
            StringPart::Special(SpecialChar::WildcardMulti) => pattern += ".*",
            StringPart::Special(SpecialChar::WildcardSingle) => pattern += ".",
            StringPart::Plain(plain) if has(Modifier::WindAsh) => {
                let is_word = |it: char| it.is_alphanumeric() || it == '_';
                for (at, character) in plain.char_indices() {
                    let starts_option = matches!(character, '-' | '/')
                        && !plain[..at].ends_with(is_word)
                        && plain[at + 1..].starts_with(is_word);
                    pattern += &if starts_option {
                        format!("[{DASHES}]")
                    } else {
                        regex::escape(&character.to_string())
                    };
                }
            }
            StringPart::Plain(plain) => pattern += &regex::escape(plain),
        }
    }
    Some(vec![pattern])
}

/// The Base64 digits that depend on these bytes alone, when `shift` others come before them.
fn shifted(bytes: &[u8], shift: usize) -> String {
    let encoded = BASE64.encode(&[&vec![0; shift], bytes].concat());
    encoded
        .get((8 * shift).div_ceil(6)..8 * (shift + bytes.len()) / 6)
        .unwrap_or_default()
        .to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn encoded_text_is_known_wherever_it_stands_in_a_longer_one() {
        for (before, after) in (0..9).map(|case| (case / 3, case % 3)) {
            let whole = format!("{}decoy{}", "~".repeat(before), "~".repeat(after));
            let part = super::shifted(b"decoy", before);
            assert!(
                part.len() >= 6 && super::BASE64.encode(whole.as_bytes()).contains(&part),
                "{whole}"
            );
        }
    }
}
