//! Cuts prose, markup and JSON into sentences.

use std::ops::Range;

const LONGEST: usize = 600;
const ABBREVIATIONS: [&str; 11] =
    ["Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Jr", "vs", "e.g", "i.e", "No"];
/// A shorter line was ended by its writer, and not by the page's edge.
const WRAPPED: usize = 45;

pub fn sentences(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    let pieces = std::iter::from_fn(move || {
        let rest = Some(&text[at..]).filter(|it| !it.is_empty())?;
        let (length, gap) = first_break(rest);
        let start = at;
        at += length + gap;
        Some(start..start + length)
    });
    pieces.filter_map(|range| {
        let is_mark = |it: char| it.is_whitespace() || "\"#*-/>{[,:;|•".contains(it);
        let piece = text[range.clone()].trim_start_matches(is_mark);
        let start = range.end - piece.len();
        piece.contains(char::is_alphabetic).then(|| start..start + piece.trim_end().len())
    })
}

/// The first sentence's length, and that of the markup after it.
fn first_break(text: &str) -> (usize, usize) {
    let (bytes, mut at, mut line) = (text.as_bytes(), 0, 0);
    let limit = text.floor_char_boundary(LONGEST);
    while at < limit {
        let rest = &bytes[at..];
        match rest {
            [b'\n', ..] if is_wrapped(&text[line..at], &text[at + 1..]) => line = at + 1,
            [b'\n' | b'\0', ..] | [b'|', b'A'..=b'Z', ..] => return (at, 1),
            [b'.' | b'!' | b'?', next, ..]
                if next.is_ascii_whitespace() && !is_abbreviation(&text[..at]) =>
            {
                return (at + 1, 0);
            }
            // A line break that was lost.
            [b'a'..=b'z', b'.' | b'!' | b'?', b'A'..=b'Z', b'a'..=b'z', ..]
                if text[..at].contains(' ') =>
            {
                return (at + 2, 0);
            }
            // A quotation within a sentence.
            [before, b' ', b'"', ..] if before.is_ascii_alphabetic() => {
                at += rest[3..]
                    .iter()
                    .take(300)
                    .position(|&it| it == b'"')
                    .map_or(0, |length| length + 3);
            }
            [b'"', b',' | b':' | b'}' | b']' | b'\n', ..] => return (at, 1),
            [b'-', b'-', b'>', ..] => return (at, 3),
            [b'<', b'!', b'-', b'-', ..] => return (at, 4),
            [b'<', ..] if let Some(length) = block_tag(&text[at..]) => return (at, length),
            [0xe3, 0x80, 0x82, ..] | [0xef, 0xbc, 0x81 | 0x9f, ..] => return (at + 3, 0),
            _ => {}
        }
        at += 1;
    }
    match limit == text.len() {
        true => (limit, 0),
        false => (text[..limit].rfind(' ').filter(|&it| it > LONGEST / 2).unwrap_or(limit), 0),
    }
}

fn is_wrapped(line: &str, next: &str) -> bool {
    let start = next[..next.floor_char_boundary(32)].trim_start_matches([' ', '#', '/', '>']);
    line.len() >= WRAPPED
        && line.trim_end().ends_with(|it: char| it.is_alphabetic() || it == ',')
        && start.starts_with(char::is_lowercase)
}

fn is_abbreviation(before: &str) -> bool {
    let word = before.rsplit([' ', '(', '"', '\n']).next().unwrap_or_default();
    ABBREVIATIONS.contains(&word) || matches!(word.as_bytes(), [b'A'..=b'Z'])
}

fn block_tag(text: &str) -> Option<usize> {
    const NAMES: &str =
        "p div span br li ul ol td tr th h1 h2 h3 h4 body html title section article small";
    let tag = &text[1..text[..text.floor_char_boundary(200)].find('>')?];
    let name = tag.trim_matches('/').split(' ').next()?;
    NAMES.split(' ').any(|it| it == name).then_some(tag.len() + 2)
}
