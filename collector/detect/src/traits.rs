//! What a run of token bytes could be the encoding of, so that few are decoded.

use crate::decoding::{BASE32, BASE64, HEX, NO_DIGIT};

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

/// In hex, each way round: eight bytes of text, the start of gzip, and the end of reversed gzip.
const IN_HEX: [&[u8]; 6] =
    [b"t?t?t?t?t?t?t?t?", b"?t?t?t?t?t?t?t?t", b"1f8b08", b"80b8f1", b"088b1f", b"f1b880"];

/// The first bit of each of those patterns, and for each digit, the places in them that it fits.
const HEX_FITS: (u64, [u64; 16]) = {
    let (mut starts, mut table, mut pattern, mut bit) = (0, [0; 16], 0, 0);
    while pattern < IN_HEX.len() {
        starts |= 1 << bit;
        let mut place = 0;
        while place < 16 * IN_HEX[pattern].len() {
            let digit = place % 16;
            let fits = match IN_HEX[pattern][place / 16] {
                b'?' => true,
                b't' => digit >= 2 && digit <= 7,
                exact => HEX.values[exact as usize] == digit as u8,
            };
            table[digit] |= (fits as u64) << (bit + place / 16);
            place += 1;
        }
        (bit, pattern) = (bit + IN_HEX[pattern].len(), pattern + 1);
    }
    (starts | 1 << bit, table)
};

/// Few checksums do.
fn has_meaning_in_hex(run: &[u8]) -> bool {
    let (starts, fits) = &HEX_FITS;
    let (mut state, mut matched) = (0, 0);
    for fits in run.iter().filter_map(|&byte| fits.get(usize::from(HEX.values[usize::from(byte)])))
    {
        state = (state << 1 | starts) & fits;
        matched |= state;
    }
    matched & starts >> 1 != 0
}

const DIGIT: u8 = 1;
const LOWER: u8 = 2;
const UPPER: u8 = 4;
const NOT_HEX: u8 = 8;
/// Dots and line breaks, which a decoder passes over.
const BETWEEN: u8 = 16;

const CLASSES: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < 256 {
        table[byte] = match byte as u8 {
            b'0'..=b'9' => DIGIT,
            b'a'..=b'z' => LOWER,
            b'A'..=b'Z' => UPPER,
            ..=b' ' | b'.' => BETWEEN,
            _ => 0,
        } | if HEX.values[byte] == NO_DIGIT { NOT_HEX } else { 0 };
        byte += 1;
    }
    table
};

pub struct Traits {
    matched: u64,
    has_one_case: bool,
    pub is_all_hex: bool,
    pub may_be_hex: bool,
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
        let (mut state, mut matched, mut seen, mut jumps) = (0, 0, 0, 0);
        let mut last = run.first().map_or(0, |&byte| CLASSES[usize::from(byte)] & DIGIT);
        for &byte in run {
            let class = CLASSES[usize::from(byte)];
            if class & BETWEEN == 0 {
                state = (state << 1 | STARTS) & FITS[usize::from(byte)];
            }
            jumps += usize::from(((last ^ class) & DIGIT) | (last << 1 & class & UPPER) != 0);
            (matched, seen, last) = (matched | state, seen | class, class);
        }
        let mut traits = Self {
            matched,
            jumps,
            is_all_hex: seen & NOT_HEX == 0,
            has_one_case: jumps >= 8 && seen & (LOWER | UPPER) != LOWER | UPPER,
            may_be_hex: false,
        };
        traits.may_be_hex = traits.has(HEX_DIGITS) && has_meaning_in_hex(run);
        traits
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

    pub fn may_be_reversed(&self) -> bool {
        let has_text = self.has(TEXT_IN_REVERSED_BASE64) || self.has(TEXT_IN_REVERSED_BASE32);
        self.may_be_hex || (!self.is_all_hex && (has_text || self.may_be_binary()))
    }
}
