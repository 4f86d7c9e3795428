//! Long runs of the bytes that tokens and their encodings are made of, and what each could be.

use std::ops::Range;

use crate::decoding::{BASE32, BASE64, HEX, NO_DIGIT};

const SHORTEST: usize = 16;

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

/// Any run that is long enough fills one of the blocks, and a block is tested with no branch for each byte.
fn first_long(text: &[u8], from: usize) -> Option<usize> {
    const BLOCK: usize = SHORTEST / 2;
    let is_full =
        |block: &[u8; BLOCK]| block.iter().fold(true, |all, &byte| all & is_token_byte(byte));
    let blocks = (from..).step_by(BLOCK).zip(text[from..].as_chunks().0);
    blocks.filter(|(_, block)| is_full(block)).find_map(|(at, _)| {
        let start =
            at - text[from..at].iter().rev().take_while(|&&byte| is_token_byte(byte)).count();
        is_full(text.get(start + BLOCK..)?.first_chunk()?).then_some(start)
    })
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

/// Five patterns are matched at once, a bit for each digit. Each is given by its first bit and its length.
const TEXT_IN_BASE64: (u32, u32) = (0, 12);
const TEXT_IN_REVERSED_BASE64: (u32, u32) = (12, 12);
const HEX_DIGITS: (u32, u32) = (24, 8);
const TEXT_IN_BASE32: (u32, u32) = (32, 16);
const TEXT_IN_REVERSED_BASE32: (u32, u32) = (48, 16);

/// For each byte, the places in those patterns that it fits.
const FITS: [u64; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < 128 {
        let (of_64, of_32, mut place) = (BASE64.values[byte], BASE32.values[byte], 0);
        while place < 16 {
            // The top bit of each decoded byte is clear.
            let clear_64 = [0x20, 0x08, 0x02, 0];
            let clear_32 = [0x10, 0x02, 0, 0x08, 0x01, 0, 0x04, 0];
            let fits = [
                (TEXT_IN_BASE64, of_64 != NO_DIGIT && of_64 & clear_64[place % 4] == 0),
                (
                    TEXT_IN_REVERSED_BASE64,
                    of_64 != NO_DIGIT && of_64 & clear_64[3 - place % 4] == 0,
                ),
                (HEX_DIGITS, HEX.values[byte] != NO_DIGIT),
                (TEXT_IN_BASE32, of_32 != NO_DIGIT && of_32 & clear_32[place % 8] == 0),
                (
                    TEXT_IN_REVERSED_BASE32,
                    of_32 != NO_DIGIT && of_32 & clear_32[7 - place % 8] == 0,
                ),
            ];
            let mut pattern = 0;
            while pattern < fits.len() {
                if let ((first, length), true) = fits[pattern]
                    && (place as u32) < length
                {
                    table[byte] |= 1 << (first + place as u32);
                }
                pattern += 1;
            }
            place += 1;
        }
        byte += 1;
    }
    table
};

pub struct Traits {
    matched: u64,
    has_one_case: bool,
    is_all_hex: bool,
    /// How often a digit meets a letter, or a capital follows a small letter.
    pub jumps: usize,
}

impl Traits {
    pub fn of(run: &[u8]) -> Self {
        const STARTS: u64 = 1 << TEXT_IN_BASE64.0
            | 1 << TEXT_IN_REVERSED_BASE64.0
            | 1 << HEX_DIGITS.0
            | 1 << TEXT_IN_BASE32.0
            | 1 << TEXT_IN_REVERSED_BASE32.0;
        let (mut state, mut matched) = (0, 0);
        for &byte in run.iter().filter(|&&byte| byte > b'.' || byte == b'+' || byte == b'-') {
            state = (state << 1 | STARTS) & FITS[usize::from(byte)];
            matched |= state;
        }
        let is_jump = |&&[a, b]: &&[u8; 2]| {
            (a.is_ascii_lowercase() & b.is_ascii_uppercase())
                | (a.is_ascii_digit() != b.is_ascii_digit())
        };
        let jumps = run.array_windows().filter(is_jump).count();
        let has = |case: fn(&u8) -> bool| run.iter().any(case);
        Self {
            matched,
            jumps,
            is_all_hex: run.iter().all(u8::is_ascii_hexdigit),
            has_one_case: jumps >= 8
                && !(has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase)),
        }
    }

    fn has(&self, (first, length): (u32, u32)) -> bool {
        self.matched >> (first + length - 1) & 1 != 0
    }

    /// As the shortest gzip of a secret is, in any alphabet.
    fn may_be_binary(&self) -> bool {
        self.jumps >= 8
    }

    pub fn may_be_base64(&self) -> bool {
        !self.is_all_hex
            && (self.has(TEXT_IN_BASE64) || (self.may_be_binary() && !self.has_one_case))
    }

    pub fn may_be_base32(&self) -> bool {
        !self.is_all_hex && (self.has(TEXT_IN_BASE32) || self.has_one_case)
    }

    pub fn may_be_hex(&self) -> bool {
        self.has(HEX_DIGITS)
    }

    pub fn may_be_reversed(&self) -> bool {
        self.has(TEXT_IN_REVERSED_BASE64)
            || self.has(TEXT_IN_REVERSED_BASE32)
            || self.may_be_hex()
            || self.may_be_binary()
    }
}
