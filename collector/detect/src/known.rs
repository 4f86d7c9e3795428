//! Finds the values that are known to be secret, and pieces of them, forwards and backwards.
//!
//! Every five bytes of a value are indexed, so a text needs looking at only every few bytes.

use std::collections::HashMap;
use std::ops::Range;

use crate::shape;

const GRAM: usize = 5;
/// A shorter piece could be chance.
const SHORTEST_PIECE: usize = 12;
const FILTER_BITS: u32 = 17;
/// Bounds the work at each place in a text. A value is still found by its other bytes.
const PLACES_PER_GRAM: usize = 8;

type Filter = [u64; (1 << FILTER_BITS) / 64];

struct Spelling {
    number: usize,
    bytes: Vec<u8>,
    core: Range<usize>,
    is_reversed: bool,
}

#[derive(Default)]
pub struct Known {
    spellings: Vec<Spelling>,
    filter: Option<Box<Filter>>,
    /// Each a spelling, and an offset in it.
    places: HashMap<u64, Vec<(u32, u32)>>,
    stride: usize,
}

pub struct Occurrence {
    pub number: usize,
    pub range: Range<usize>,
    pub is_whole: bool,
    pub is_reversed: bool,
}

/// Letter case aside, which a name server does not keep.
fn gram(bytes: &[u8; GRAM]) -> u64 {
    let [first @ .., last] = *bytes;
    u64::from(u32::from_le_bytes(first)) | u64::from(last) << 32 | 0x20_2020_2020
}

/// Two in one word, so that the filter is seldom wrong.
fn bits(gram: u64) -> (usize, u64) {
    let hash = gram.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (58 - FILTER_BITS);
    (hash as usize >> 12, 1 << (hash % 64) | 1 << (hash / 64 % 64))
}

impl Known {
    /// `value[core..]` has at least [`shape::SHORTEST`] bytes.
    pub fn insert(&mut self, number: usize, value: &[u8], core: usize) {
        let stride = (value.len() - core).min(SHORTEST_PIECE) - GRAM + 1;
        self.stride = if self.spellings.is_empty() { stride } else { self.stride.min(stride) };
        let filter = self.filter.get_or_insert_with(|| Box::new([0; _]));
        let reversed = (value.iter().rev().copied().collect(), 0..value.len() - core, true);
        for (bytes, core, is_reversed) in [(value.to_vec(), core..value.len(), false), reversed] {
            for (offset, window) in (core.start as u32..).zip(bytes[core.clone()].array_windows()) {
                let (word, bits) = bits(gram(window));
                filter[word] |= bits;
                let places = self.places.entry(gram(window)).or_default();
                places.extend(
                    (places.len() < PLACES_PER_GRAM)
                        .then_some((self.spellings.len() as u32, offset)),
                );
            }
            self.spellings.push(Spelling { number, bytes, core, is_reversed });
        }
    }

    pub fn find(&self, text: &[u8], mut take: impl FnMut(Occurrence)) {
        let Some(filter) = &self.filter else { return };
        // How far each spelling has been compared already.
        let mut compared = HashMap::<(u32, usize), usize>::new();
        let mut from = 0;
        while let Some((at, gram)) = next_likely(filter, text, from, self.stride) {
            for &(spelling, offset) in self.places.get(&gram).into_iter().flatten() {
                let alignment = (spelling, at.wrapping_sub(offset as usize));
                if compared.get(&alignment).is_none_or(|&end| end <= at) {
                    let (end, found) =
                        self.spellings[spelling as usize].around(text, at, offset as usize);
                    compared.insert(alignment, end);
                    found.into_iter().for_each(&mut take);
                }
            }
            if compared.len() > 1 << 12 {
                compared.retain(|_, end| *end > at);
            }
            from = at + self.stride;
        }
    }
}

/// On its own, this loop stays in registers.
#[inline(never)]
fn next_likely(filter: &Filter, text: &[u8], mut at: usize, stride: usize) -> Option<(usize, u64)> {
    let last = text.len().checked_sub(GRAM)?;
    while at <= last {
        let gram = gram(text[at..].first_chunk()?);
        let (word, bits) = bits(gram);
        if filter[word] & bits == bits {
            return Some((at, gram));
        }
        at += stride;
    }
    None
}

impl Spelling {
    /// Where the likeness that has `offset` at `at` ends, and what it amounts to.
    fn around(&self, text: &[u8], at: usize, offset: usize) -> (usize, Option<Occurrence>) {
        let is_same = |(a, b): &(&u8, &u8)| a.eq_ignore_ascii_case(b);
        let after = text[at..].iter().zip(&self.bytes[offset..]).take_while(is_same).count();
        let before = text[..at]
            .iter()
            .rev()
            .zip(self.bytes[..offset].iter().rev())
            .take_while(is_same)
            .count();
        let is_whole = before + after == self.bytes.len();
        let of_core = &self.bytes
            [(offset - before).max(self.core.start)..(offset + after).min(self.core.end)];
        let is_telling = || {
            of_core.len() >= SHORTEST_PIECE
                && shape::wordiness(of_core) < 70
                && !shape::is_filler(of_core)
        };
        let found = Occurrence {
            number: self.number,
            range: at - before..at + after,
            is_whole,
            is_reversed: self.is_reversed,
        };
        (at + after, (is_whole || is_telling()).then_some(found))
    }
}
