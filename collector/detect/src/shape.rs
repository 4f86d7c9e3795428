//! Whether a value looks like a secret. A workload must not hide a path or a peer by calling it one.

use std::net::{IpAddr, SocketAddr};

use crate::decoding::Decoding;

/// A shorter value is masked only where its name stands beside it.
pub const SHORTEST: usize = 8;
pub const LONGEST: usize = 4096;

const PLACEHOLDERS: [&str; 8] =
    ["your", "changeme", "placeholder", "redacted", "xxxx", "****", "...", "password"];

/// Such as `xxxxxxxx`, which stands where a secret would.
pub fn is_filler(value: &[u8]) -> bool {
    let kinds = value.iter().fold(0_u128, |seen, byte| seen | 1 << (byte & 0x7f)).count_ones();
    kinds < (value.len() as u32 / 2).min(7)
}

fn is_placeholder(value: &[u8]) -> bool {
    let text = String::from_utf8_lossy(value).to_ascii_lowercase();
    let is_template = ["${", "$(", "%s", "%(", "[masked"].iter().any(|it| text.starts_with(it))
        || matches!(value, [b'{', .., b'}'] | [b'<', .., b'>'] | [b'[', .., b']'])
        || (text.starts_with("--") && !is_random(value));
    let is_variable = value.starts_with(b"$")
        && value[1..].iter().all(|it| it.is_ascii_uppercase() || *it == b'_');
    let is_wording = value.iter().all(|it| it.is_ascii_alphabetic() || b" -_*.<".contains(it))
        && PLACEHOLDERS.iter().any(|it| text.contains(it));
    is_template || is_variable || is_wording || is_filler(value)
}

/// A path, a URL, an address or a host's name.
fn is_location(value: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(value) else { return false };
    let host = text.rsplit('@').next().and_then(|it| it.split(':').next()).unwrap_or(text);
    let is_label =
        |label: &str| label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    let is_ending = |last: &str| {
        (1..=12).contains(&last.len()) && last.bytes().all(|it| it.is_ascii_lowercase())
    };
    let is_name = host.rsplit_once('.').is_some_and(|(_, last)| is_ending(last))
        && host.split('.').all(is_label);
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    let is_name = is_name && (!has(u8::is_ascii_uppercase) || wordiness(value) >= 60);
    let first_folder = text.strip_prefix('/').and_then(|it| it.split('/').next());
    is_name
        || text.contains("://")
        || text.parse::<IpAddr>().is_ok()
        || text.parse::<SocketAddr>().is_ok()
        || ["./", "../", "~/"].iter().any(|start| text.starts_with(start))
        || first_folder
            .is_some_and(|it| it.len() >= 3 && it.bytes().all(|it| it.is_ascii_lowercase()))
        || (text.contains('/')
            && !is_random(value)
            && !(has(u8::is_ascii_digit) && has(u8::is_ascii_uppercase)))
}

/// How much of it, in percent, is words that could be spoken.
pub fn wordiness(value: &[u8]) -> usize {
    let is_vowel = |byte: &&u8| b"aeiouy".contains(&byte.to_ascii_lowercase());
    let same_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic()
            && b.is_ascii_alphabetic()
            && !(a.is_ascii_lowercase() && b.is_ascii_uppercase())
    };
    let is_word = |word: &&[u8]| {
        let has_one_case =
            word[1..].iter().all(u8::is_ascii_lowercase) || word.iter().all(u8::is_ascii_uppercase);
        let longest_cluster = word.split(|byte| is_vowel(&byte)).map(<[u8]>::len).max();
        word.len() >= 3
            && has_one_case
            && word.iter().filter(is_vowel).count() * 5 >= word.len()
            && longest_cluster < Some(5)
    };
    let in_words: usize = value.chunk_by(same_word).filter(is_word).map(<[u8]>::len).sum();
    100 * in_words / value.iter().filter(|byte| byte.is_ascii_alphanumeric()).count().max(1)
}

pub fn is_random(value: &[u8]) -> bool {
    let is_jump = |pair: &&[u8]| {
        let [a, b] = [pair[0], pair[1]];
        (a.is_ascii_lowercase() && b.is_ascii_uppercase())
            || (a.is_ascii_alphanumeric()
                && b.is_ascii_alphanumeric()
                && a.is_ascii_digit() != b.is_ascii_digit())
    };
    let jumps = value.windows(2).filter(is_jump).count();
    let has_digit = value.iter().any(u8::is_ascii_digit);
    value.iter().any(u8::is_ascii_alphabetic)
        && match (has_digit, wordiness(value)) {
            (true, words) => jumps * 4 >= value.len() || jumps >= 8 || (words < 45 && jumps >= 2),
            (false, words) => {
                value.len() >= 16 && ((words < 45 && jumps >= 3) || (words < 75 && jumps >= 5))
            }
        }
}

pub fn may_be_password(value: &[u8]) -> bool {
    let plain = Decoding::Escapes.bytes(value);
    let letters = plain.iter().filter(|it| it.is_ascii_alphanumeric()).count();
    letters >= 5 && 3 * letters >= 2 * plain.len() && !is_placeholder(value) && value != b"secret"
}

/// With the type that source code may give it.
fn is_number(value: &[u8]) -> bool {
    let digits = ["i32", "i64", "u32", "u64", "f64"]
        .iter()
        .find_map(|it| value.strip_suffix(it.as_bytes()))
        .unwrap_or(value);
    digits.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_punctuation())
}

/// Whether every later copy of it can be masked without hiding ordinary text.
pub fn is_distinctive(value: &[u8]) -> bool {
    let is_one_word =
        value.len() < 16 && value.iter().all(u8::is_ascii_alphabetic) && wordiness(value) >= 45;
    (SHORTEST..=LONGEST).contains(&value.len())
        && !is_number(value)
        && !value.is_sorted()
        && !is_one_word
        && !is_placeholder(value)
        && !is_location(value)
}
