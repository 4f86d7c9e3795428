//! Long runs of the bytes that tokens and their encodings are made of.

use std::ops::Range;

use wide::u8x16;

use crate::decoding::{BASE64, Decoding, HEX, NO_DIGIT};

const SHORTEST: usize = 16;
const LONGEST_NAME: usize = 32;

const IS_TOKEN: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 128 {
        table[byte] = BASE64.values[byte] != NO_DIGIT || matches!(byte as u8, b'.' | b'=');
        byte += 1;
    }
    table
};

pub fn is_token_byte(byte: u8) -> bool {
    IS_TOKEN[usize::from(byte)]
}

/// A bit for each byte of which [`is_token_byte`] holds.
fn token_bits(bytes: [u8; 16]) -> u64 {
    let bytes = u8x16::from_array(bytes);
    let is = |byte: u8| bytes.simd_eq(u8x16::splat(byte));
    let within = |bytes: u8x16, first: u8, last: u8| {
        (bytes - u8x16::splat(first))
            .saturating_sub(u8x16::splat(last - first))
            .simd_eq(u8x16::ZERO)
    };
    let letters = within(bytes | u8x16::splat(0x20), b'a', b'z');
    u64::from((letters | within(bytes, b'-', b'9') | is(b'+') | is(b'=') | is(b'_')).to_bitmask())
}

/// Windows overlap, so that the first bytes of any run stand whole in one.
fn first_long(text: &[u8], mut at: usize) -> Option<usize> {
    const WINDOW: usize = 64;
    let start_in = |window: &[u8; WINDOW]| {
        let blocks = window.as_chunks().0.iter().rev();
        let bits = blocks.fold(0, |bits, &block| bits << 16 | token_bits(block));
        [1, 2, 4, 8].into_iter().fold(bits, |bits, shift| bits & bits >> shift).trailing_zeros()
            as usize
    };
    while let Some(window) = text[at..].first_chunk() {
        match start_in(window) {
            WINDOW => at += WINDOW - SHORTEST,
            start => return Some(at + start),
        }
    }
    let mut last = [0; WINDOW];
    last[..text.len() - at].copy_from_slice(&text[at..]);
    Some(at + start_in(&last)).filter(|&start| start < text.len())
}

/// The next run from `from` on, with its wrapped lines.
pub fn next(text: &[u8], from: usize) -> Option<Range<usize>> {
    let mut start = first_long(text, from)?;
    let is_token = |byte: &&u8| is_token_byte(**byte);
    let (mut line, mut end) = (start, start + SHORTEST);
    loop {
        end += text[end..].iter().take_while(is_token).count();
        if end - line < SHORTEST {
            return Some(start..end);
        }
        if line == start && is_wrapped(end - line) {
            // Backwards, the short line comes first.
            let gap = line_break(text[..start].iter().rev());
            let before = text[..start - gap].iter().rev().take_while(is_token).count();
            start -= if before > 0 { gap + before } else { 0 };
        }
        let gap = line_break(text[end..].iter());
        if !is_wrapped(end - line) || !text.get(end + gap).is_some_and(|it| is_token(&it)) {
            return Some(start..end);
        }
        (line, end) = (end + gap, end + gap);
    }
}

/// Each run that is prose in base64 or in hex, with that prose.
pub fn encoded_texts(text: &[u8]) -> impl Iterator<Item = (Range<usize>, Vec<u8>)> {
    let runs = std::iter::successors(next(text, 0), |last| next(text, last.end));
    runs.filter(|run| run.len() >= 2 * SHORTEST).filter_map(|run| {
        let name = text[run.clone()]
            .iter()
            .take(LONGEST_NAME)
            .position(|&it| it == b'=')
            .filter(|it| it + SHORTEST < run.len());
        let run = run.start + name.map_or(0, |it| it + 1)..run.end;
        let is_prose = |decoding: &Decoding| {
            let start = decoding.bytes(&text[run.start..run.end.min(run.start + 96)]);
            let is_text = |it: &u8| it.is_ascii_graphic() || it.is_ascii_whitespace();
            start.contains(&b' ')
                && start.iter().filter(|it| is_text(it)).count() * 10 >= start.len() * 9
        };
        let decoding =
            [&BASE64, &HEX].map(|it| Decoding::Digits(it, 0)).into_iter().find(is_prose)?;
        Some((run.clone(), decoding.bytes(&text[run])))
    })
}

/// Whether base64 or hex could have been wrapped at this width. A first line may have a name before it.
pub fn is_wrapped(length: usize) -> bool {
    length >= 60 || (length >= SHORTEST && length.is_multiple_of(4))
}

/// The length of the line's end that these bytes start with, and of the indentation after it.
fn line_break<'a>(bytes: impl Iterator<Item = &'a u8>) -> usize {
    let mut bytes = bytes.take(32).peekable();
    let ends = std::iter::from_fn(|| bytes.next_if(|it| b"\r\n".contains(it))).take(2).count();
    if ends == 0 { 0 } else { ends + bytes.take_while(|it| **it == b' ').count() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_any_byte_is_found_wherever_it_stands() {
        for (byte, start) in (0..=255).flat_map(|byte| (0..130).map(move |start| (byte, start))) {
            let text =
                |length| [vec![b' '; start], vec![byte; length], vec![b' '; start % 70]].concat();
            assert_eq!(
                next(&text(SHORTEST), 0),
                is_token_byte(byte).then_some(start..start + SHORTEST)
            );
            assert_eq!(next(&text(SHORTEST - 1), 0), None);
        }
    }
}
