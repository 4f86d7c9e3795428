//! Undoes what stands between bytes and their words, and remembers where each word came from.

use std::borrow::Cow;
use std::ops::Range;

use porthole_detect::personal::{self, Datum};

/// Unicode's tag characters mirror ASCII, and are drawn as nothing.
const TAGS: u32 = 0xe0000;
const ENTITIES: [(&str, char); 6] = [
    ("&amp;", '&'),
    ("&lt;", '<'),
    ("&gt;", '>'),
    ("&quot;", '"'),
    ("&apos;", '\''),
    ("&nbsp;", ' '),
];

#[derive(Default)]
pub struct Plain {
    pub(crate) text: String,
    /// Each place in `text` at which its distance to the bytes changes, with its place in those.
    origins: Vec<(u32, u32)>,
    /// What was written in characters that nobody sees.
    pub(crate) hidden: Vec<Range<usize>>,
}

impl Plain {
    /// How much of its start shows whether a file is text.
    pub(crate) const SAMPLE_BYTES: usize = 4096;

    /// Takes less than 2 GiB.
    pub fn new(bytes: &[u8]) -> Self {
        let (mut plain, mut at) = (Self::default(), 0);
        let wide = match bytes {
            [0xff, 0xfe, ..] => Some(u16::from_le_bytes as fn(_) -> _),
            [0xfe, 0xff, ..] => Some(u16::from_be_bytes as fn(_) -> _),
            _ => None,
        };
        if let Some(unit) = wide {
            for decoded in char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)) {
                let character = decoded.unwrap_or(' ');
                plain.push(character, at);
                at += 2 * character.len_utf16();
            }
        }
        while at < bytes.len() {
            let ordinary =
                bytes[at..].iter().position(|it| !it.is_ascii() || b"\\%&\x1b".contains(it));
            let end = ordinary.map_or(bytes.len(), |length| at + length);
            if end > at {
                plain.mark(at);
                plain.text.push_str(str::from_utf8(&bytes[at..end]).expect("it is ASCII"));
                at = end;
            } else {
                let (character, length) = first_character(&bytes[at..]);
                plain.push(character, at);
                at += length;
            }
        }
        plain.mark(bytes.len());
        plain
    }

    /// Whether these bytes are no text file.
    pub(crate) fn is_binary(bytes: &[u8]) -> bool {
        let start = &bytes[..bytes.len().min(Self::SAMPLE_BYTES)];
        !matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
            && start.iter().filter(|&&it| it == 0).count() * 200 > start.len()
    }

    /// The same bytes, with line breaks in place of all but their runs of text, and whether those are most of them.
    pub(crate) fn text_in(bytes: &[u8]) -> (Cow<'_, [u8]>, bool) {
        const SHORTEST_RUN: usize = 16;
        if !Self::is_binary(bytes) {
            return (bytes.into(), true);
        }
        let (mut text, mut at, mut kept) = (vec![b'\n'; bytes.len()], 0, 0);
        for chunk in bytes.utf8_chunks() {
            let mut start = at;
            for run in
                chunk.valid().as_bytes().split(|it| *it < b' ' && !b"\t\n\r\x1b".contains(it))
            {
                if run.len() >= SHORTEST_RUN {
                    text[start..][..run.len()].copy_from_slice(run);
                    kept += run.len();
                }
                start += run.len() + 1;
            }
            at += chunk.valid().len() + chunk.invalid().len();
        }
        (text.into(), 2 * kept > bytes.iter().filter(|&&it| it != 0).count())
    }

    /// Whatever escapes it is under.
    pub fn personal_data(bytes: &[u8]) -> Vec<Datum> {
        let (text, is_mostly_text) = Self::text_in(bytes);
        let plain = if is_mostly_text { Self::new(&text) } else { Self::default() };
        personal::find(plain.text.as_bytes())
            .into_iter()
            .map(|it| Datum { range: plain.in_bytes(&it.range), ..it })
            .collect()
    }

    pub(crate) fn in_bytes(&self, range: &Range<usize>) -> Range<usize> {
        let origin = |at: usize| {
            let before = self.origins.partition_point(|it| it.0 as usize <= at);
            before.checked_sub(1).map_or(at, |last| {
                self.origins[last].1 as usize + at - self.origins[last].0 as usize
            })
        };
        origin(range.start)..origin(range.end)
    }

    fn mark(&mut self, origin: usize) {
        let (at, origin) = (self.text.len() as u32, origin as u32);
        let (last_at, last_origin) = self.origins.last().copied().unwrap_or_default();
        self.origins.extend((at - last_at != origin - last_origin).then_some((at, origin)));
    }

    fn push(&mut self, character: char, origin: usize) {
        let shifted = |by: u32, from: u32| char::from_u32(character as u32 - from + by);
        let (shown, is_hidden) = match character {
            '\u{e0020}'..='\u{e007e}' => (shifted(0, TAGS), true),
            // Variation selectors carry a byte each, from 16 on.
            '\u{e0110}'..='\u{e016e}' => (shifted(16, 0xe0100), true),
            '\u{ad}'
            | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
            | '\u{fe00}'..='\u{fe0f}'
            | '\u{feff}'
            | '\u{e0000}'..='\u{e01ef}' => (None, false),
            '！' | '？' | '，' => (Some(character), false),
            '\u{ff01}'..='\u{ff5e}' => (shifted(0x21, 0xff01), false),
            '‘' | '’' => (Some('\''), false),
            '“' | '”' => (Some('"'), false),
            '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' => (Some(' '), false),
            _ => (Some(character), false),
        };
        let Some(shown) = shown else { return };
        self.mark(origin);
        let start = self.text.len();
        self.text.push(shown);
        match self.hidden.last_mut() {
            Some(last) if is_hidden && last.end + 1 >= start => last.end = self.text.len(),
            _ => self.hidden.extend(is_hidden.then_some(start..self.text.len())),
        }
    }
}

fn hex(digits: Option<&[u8]>) -> Option<u16> {
    let digits = digits.filter(|it| it.iter().all(u8::is_ascii_hexdigit))?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// With its length in bytes. What is drawn as nothing is a zero-width space.
fn first_character(bytes: &[u8]) -> (char, usize) {
    let escaped = match bytes[0] {
        b'\\' => after_backslashes(bytes),
        b'%' => percent_encoded(bytes),
        b'&' => ENTITIES
            .iter()
            .find(|it| bytes.starts_with(it.0.as_bytes()))
            .map(|it| (it.1, it.0.len()))
            .or_else(|| numbered_entity(bytes)),
        0x1b if bytes.get(1) == Some(&b'[') => bytes
            .iter()
            .take(32)
            .skip(2)
            .position(u8::is_ascii_alphabetic)
            .map(|at| ('\u{200b}', at + 3)),
        _ => utf8(bytes).map(|it| (it, it.len_utf8())),
    };
    // A byte that is no UTF-8 reads as Latin-1.
    escaped.unwrap_or((char::from(bytes[0]), 1))
}

fn numbered_entity(bytes: &[u8]) -> Option<(char, usize)> {
    let end = bytes.iter().take(12).position(|&it| it == b';')?;
    let number = str::from_utf8(bytes[..end].strip_prefix(b"&#")?).ok()?;
    let (digits, radix) = number.strip_prefix(['x', 'X']).map_or((number, 10), |it| (it, 16));
    Some((char::from_u32(u32::from_str_radix(digits, radix).ok()?)?, end + 1))
}

fn utf8(bytes: &[u8]) -> Option<char> {
    bytes[..bytes.len().min(4)].utf8_chunks().next()?.valid().chars().next()
}

fn percent_encoded(bytes: &[u8]) -> Option<(char, usize)> {
    let byte = |it: &[u8; 3]| hex(it.strip_prefix(b"%")).map(|it| it as u8);
    let character = utf8(&Vec::from_iter(bytes.as_chunks().0.iter().take(4).map_while(byte)))?;
    Some((character, 3 * character.len_utf8()))
}

/// JSON within JSON has several before each escape.
fn after_backslashes(bytes: &[u8]) -> Option<(char, usize)> {
    let count = bytes.iter().take(8).take_while(|&&it| it == b'\\').count();
    let character = match *bytes.get(count)? {
        b'n' => '\n',
        b'r' | b't' => ' ',
        kept @ (b'"' | b'/') => char::from(kept),
        b'u' => {
            let unit = |number: usize| hex(bytes.get(number * (count + 5) + count + 1..)?.get(..4));
            let character = char::decode_utf16((0..2).map_while(unit)).next()?.ok()?;
            return Some((character, character.len_utf16() * (count + 5)));
        }
        _ => return None,
    };
    Some((character, count + 1))
}
