//! Undoes one encoding. Unlike a strict decoder, each starts anywhere, passes over what is not its
//! own, and can say where every byte came from.

use std::ops::Range;

pub const NO_DIGIT: u8 = 0xff;

pub struct Alphabet {
    name: &'static str,
    bits: usize,
    /// How many digits make whole bytes.
    pub group: usize,
    pub values: [u8; 256],
}

impl Alphabet {
    const fn new(name: &'static str, bits: usize, group: usize, spellings: [&[u8]; 2]) -> Self {
        let (mut values, mut digit) = ([NO_DIGIT; 256], 0);
        while digit < 1 << bits {
            values[spellings[0][digit] as usize] = digit as u8;
            values[spellings[1][digit] as usize] = digit as u8;
            digit += 1;
        }
        Self { name, bits, group, values }
    }
}

pub const BASE64: Alphabet = Alphabet::new(
    "base64",
    6,
    4,
    [
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
    ],
);
pub const BASE32: Alphabet = Alphabet::new(
    "base32",
    5,
    8,
    [b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", b"abcdefghijklmnopqrstuvwxyz234567"],
);
pub const HEX: Alphabet = Alphabet::new("hex", 4, 2, [b"0123456789abcdef", b"0123456789ABCDEF"]);

#[derive(Clone, Copy)]
pub enum Decoding {
    /// Those of URLs, JSON and Porthole's own text.
    Escapes,
    Labels,
    /// ASCII in UTF-16, as Windows saves it.
    Wide,
    Reversal,
    /// With this many bytes of the text left out first.
    Digits(&'static Alphabet, usize),
}

impl Decoding {
    pub fn bytes(self, text: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(text.len());
        if let Self::Escapes = self {
            // Most of such a text stays as it is.
            let mut done = 0;
            for at in memchr::memchr2_iter(b'%', b'\\', text) {
                if let Some((byte, length)) = escape(&text[at..]).filter(|_| at >= done) {
                    bytes.extend(&text[done..at]);
                    bytes.push(byte);
                    done = at + length;
                }
            }
            bytes.extend(&text[done..]);
        } else {
            self.run(text, |byte, _| bytes.push(byte));
        }
        bytes
    }

    /// For each decoded byte, where it came from.
    pub fn sources(self, text: &[u8]) -> Vec<Range<u32>> {
        let mut sources = Vec::with_capacity(text.len());
        self.run(text, |_, source| sources.push(source.start as u32..source.end as u32));
        sources
    }

    /// What was done to `length` bytes to make `encoded`.
    pub fn names(self, encoded: &[u8], length: usize) -> impl Iterator<Item = &'static str> {
        let has_labels = matches!(self, Self::Labels | Self::Digits(..)) && encoded.contains(&b'.');
        let name = match self {
            Self::Escapes if encoded.len() == length => None,
            Self::Escapes => Some(if encoded.contains(&b'%') { "url" } else { "json" }),
            Self::Labels | Self::Wide => None,
            Self::Reversal => Some("reversed"),
            Self::Digits(alphabet, _) => Some(alphabet.name),
        };
        name.into_iter().chain(has_labels.then_some("dns"))
    }

    #[inline]
    fn run(self, text: &[u8], mut emit: impl FnMut(u8, Range<usize>)) {
        let bytes = text.iter().copied().enumerate();
        match self {
            Self::Labels => {
                bytes.filter(|it| it.1 != b'.').for_each(|(at, byte)| emit(byte, at..at + 1))
            }
            Self::Wide => {
                bytes.skip(2).filter(|it| it.1 != 0).for_each(|(at, byte)| emit(byte, at..at + 1))
            }
            Self::Reversal => bytes.rev().for_each(|(at, byte)| emit(byte, at..at + 1)),
            Self::Escapes => {
                let mut at = 0;
                while at < text.len() {
                    let (byte, length) = escape(&text[at..]).unwrap_or((text[at], 1));
                    emit(byte, at..at + length);
                    at += length;
                }
            }
            Self::Digits(alphabet, skipped) => {
                let digits = bytes.map(|(at, byte)| (at, alphabet.values[usize::from(byte)]));
                let (mut bits, mut count, mut first) = (0_u32, 0, 0);
                for (at, digit) in digits.filter(|it| it.1 != NO_DIGIT).skip(skipped) {
                    first = if count == 0 { at } else { first };
                    (bits, count) =
                        (bits << alphabet.bits | u32::from(digit), count + alphabet.bits);
                    if count >= 8 {
                        count -= 8;
                        emit((bits >> count) as u8, first..at + 1);
                        first = at;
                    }
                }
            }
        }
    }
}

/// The byte that the escape at the start of `text` stands for, and its length.
#[inline]
pub fn escape(text: &[u8]) -> Option<(u8, usize)> {
    let byte = |high: u8, low: u8| {
        let [high, low] = [high, low].map(|digit| HEX.values[usize::from(digit)]);
        (high | low != NO_DIGIT).then_some(high << 4 | low)
    };
    match *text {
        [b'%', high, low, ..] => Some((byte(high, low)?, 3)),
        [b'\\', b'x', high, low, ..] => Some((byte(high, low)?, 4)),
        [b'\\', b'u', b'0', b'0', high, low, ..] => Some((byte(high, low)?, 6)),
        [b'\\', letter, ..] => {
            Some((b"\n\r\t\x08\x0c\"\\/"[b"nrtbf\"\\/".iter().position(|&it| it == letter)?], 2))
        }
        _ => None,
    }
}
