//! Words, whatever their case and whatever stands between them.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::sync::LazyLock;

use foldhash::fast::RandomState;

const COMMON: &str = "a about after again all also am an and any are as at be because been before being between both but by can could d did do does doing \
    during each for from get got had has have having he her here hers him his how i if in into is it its just ll m may me might more most much must my no nor not now \
    of off on once one only or other our out over own please re s same shall she should so some such t than that the their them then there these they this those through to too \
    under until up us ve very was we were what when where which while who whom why will with would you your";
const ENDINGS: [&str; 10] =
    ["ations", "ation", "ments", "ment", "ies", "ied", "ing", "ed", "es", "s"];
const STEM_LETTERS: usize = 6;

/// It differs from run to run, so that no text can be made to collide.
pub fn hash_of(value: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(value)
}

/// These scripts put no spaces between words.
fn stands_alone(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}')
}

/// Each with a hash of its letters.
pub fn words(text: &str) -> impl Iterator<Item = (Range<usize>, u64)> {
    let mut characters = text.char_indices().peekable();
    std::iter::from_fn(move || {
        let (start, first) = characters.find(|it| it.1.is_alphanumeric())?;
        let goes_on = |it: &(usize, char)| {
            it.1.is_alphanumeric() && !stands_alone(it.1) && !stands_alone(first)
        };
        let (mut hash, mut end, mut next) = (0_u64, start, Some((start, first)));
        while let Some((at, character)) = next {
            let lower = if character.is_ascii() {
                character.to_ascii_lowercase()
            } else {
                character.to_lowercase().next()?
            };
            hash = (hash.rotate_left(5) ^ u64::from(lower)).wrapping_mul(0x517c_c1b7_2722_0a95);
            (end, next) = (at + character.len_utf8(), characters.next_if(goes_on));
        }
        Some((start..end, hash))
    })
}

pub fn is_common(word: u64) -> bool {
    static HASHES: LazyLock<HashSet<u64, RandomState>> =
        LazyLock::new(|| words(COMMON).map(|it| it.1).collect());
    HASHES.contains(&word)
}

/// A hash for each word that says something, which its other forms share. Each comes once, in no order of the text's.
pub fn stems(text: &str) -> Vec<u64> {
    let stem = |word: &str| {
        let cut = |ending: &&str| word.strip_suffix(ending).filter(|it| it.len() >= 3);
        let stem = ENDINGS.iter().find_map(cut).unwrap_or(word);
        let stem = stem.strip_suffix(['e', 'y']).filter(|it| it.len() >= 3).unwrap_or(stem);
        let is_number = stem.contains(|it: char| it.is_ascii_digit());
        hash_of(if is_number { stem } else { &stem[..stem.floor_char_boundary(STEM_LETTERS)] })
    };
    let telling = words(text).filter(|it| !is_common(it.1));
    let mut stems = Vec::from_iter(telling.map(|(range, _)| stem(&text[range].to_lowercase())));
    stems.sort_unstable();
    stems.dedup();
    stems
}
