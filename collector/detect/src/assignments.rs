//! Values that a name, or the file that they are in, calls secret.

use std::ops::Range;

use crate::formats::Candidate;
use crate::scan::Place;
use crate::shape;

/// Each word of [`WORDS`] begins with one of these.
pub const STEMS: [&str; 8] =
    ["auth", "cookie", "credential", "key", "pass", "pwd", "secret", "token"];
const WORDS: &str = "auth authorization cookie credential credentials key pass passphrase passwd password pwd secret token";
/// After one of those words, these name something about the secret.
const ABOUT: &str = "alg algorithm arn digest dir endpoint expiry file fingerprint hash header host id ids length name path prefix \
    region sha sock timeout type uri url user username version";
/// Before one, these name something that is no secret.
const HARMLESS: &str =
    "cache continuation gpg idempotency next page progress pub public publishable sync websocket";
/// Before `key`, these make it one.
const PRIVATE: &str = "access account admin api app auth client encryption license master private secret service signing subscription";
const LONGEST_NAME: usize = 80;

fn is_name_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-".contains(byte)
}

fn lists(words: &str, test: impl Fn(&[u8]) -> bool) -> bool {
    words.split(' ').any(|word| test(word.as_bytes()))
}

fn ends_with(text: &[u8], end: &[u8]) -> bool {
    text.len() >= end.len() && text[text.len() - end.len()..].eq_ignore_ascii_case(end)
}

fn name_start(text: &[u8], end: usize) -> usize {
    end - text[..end].iter().rev().take(LONGEST_NAME).take_while(|it| is_name_byte(it)).count()
}

struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
}

impl Cursor<'_> {
    fn skip(&mut self, most: usize, test: impl Fn(&u8) -> bool) -> usize {
        let count = self.text[self.at..].iter().take(most).take_while(|it| test(it)).count();
        self.at += count;
        count
    }

    fn eat(&mut self, options: &[&str]) -> bool {
        let is_next = |option: &&&str| {
            self.text[self.at..]
                .get(..option.len())
                .is_some_and(|it| it.eq_ignore_ascii_case(option.as_bytes()))
        };
        options.iter().find(is_next).inspect(|option| self.at += option.len()).is_some()
    }
}

/// The value that is given to the name in which one of [`STEMS`] stands at `stem`.
pub fn read(text: &[u8], stem: usize, place: Place) -> Option<Candidate> {
    let (is_quote, is_blank) = (|it: &u8| b"\"'".contains(it), |it: &u8| b" \t".contains(it));
    let mut cursor = Cursor { text, at: stem };
    cursor.skip(LONGEST_NAME, is_name_byte);
    let from_stem = &text[stem..cursor.at];
    cursor.skip(1, is_quote);
    let spaces = cursor.skip(32, is_blank);
    let has_sign = cursor.eat(&["=>", ":=", "=", ":"]);
    let start = name_start(text, stem);
    let is_option =
        text[start..].starts_with(b"--") || (place == Place::Keys && from_stem == b"password");
    if !has_sign && !(is_option && spaces > 0) {
        return None;
    }
    let is_tight = !has_sign || spaces + cursor.skip(32, is_blank) == 0;
    let quote = (cursor.skip(1, is_quote) == 1).then(|| text[cursor.at - 1]);
    cursor.eat(&["bearer ", "basic ", "token "]);
    if from_stem.eq_ignore_ascii_case(b"cookie") {
        cursor.skip(LONGEST_NAME, is_name_byte);
        cursor.eat(&["="]);
    }
    let value_start = cursor.at;
    let ends: &[u8] = match (quote, place) {
        (Some(_), _) => b"\"'\\",
        (None, Place::Keys) => b"",
        (None, Place::Text) => b"\"'\\`,;&()<>[]{}",
    };
    if cursor.skip(shape::LONGEST + 1, |it| *it > b' ' && !ends.contains(it)) < shape::SHORTEST {
        return None;
    }
    let next = text.get(cursor.at);
    let is_whole =
        quote.map_or(!next.is_some_and(|it| b"([{".contains(it)), |it| next == Some(&it));
    let (value, word) =
        (&text[value_start..cursor.at], secret_word(&text[start..stem], from_stem)?);
    let is_plain_key = word == "key" && !is_private(&text[start..stem]);
    let is_password = word.starts_with('p');
    let is_likely = match place {
        Place::Keys if is_plain_key => shape::is_random(value),
        Place::Keys => is_password || value.len() >= 12,
        Place::Text if is_plain_key => {
            is_tight
                && quote.is_none()
                && from_stem == b"KEY"
                && value.len() >= 16
                && shape::is_random(value)
        }
        Place::Text if is_password && (is_tight || quote.is_some()) => {
            value.iter().any(u8::is_ascii_digit) || shape::is_random(value)
        }
        Place::Text => value.len() >= 12 && shape::is_random(value),
    };
    let is_code = quote.is_none()
        && (value.windows(2).any(|it| it == b"::")
            || (!is_tight && value.contains(&b'(') && value.contains(&b')')));
    (is_whole && is_likely && !is_code && shape::is_distinctive(value)).then(|| {
        candidate(text, value_start..cursor.at, if is_password { "password" } else { "secret" })
    })
}

fn last_word_is(before: &[u8], words: &str) -> bool {
    let before = before.strip_suffix(b"_").or(before.strip_suffix(b"-")).unwrap_or(before);
    lists(words, |word| ends_with(before, word))
}

fn is_private(before: &[u8]) -> bool {
    last_word_is(before, PRIVATE)
}

fn secret_word(before: &[u8], from_stem: &[u8]) -> Option<&'static str> {
    let same_word = |a: &u8, b: &u8| {
        b.is_ascii_alphabetic() && !(a.is_ascii_lowercase() && b.is_ascii_uppercase())
    };
    let first = from_stem.chunk_by(same_word).next()?;
    let word = WORDS.split(' ').find(|word| first.eq_ignore_ascii_case(word.as_bytes()))?;
    let is_about = first.len() < from_stem.len() && last_word_is(from_stem, ABOUT);
    (!is_about && !last_word_is(before, HARMLESS)).then_some(word)
}

fn candidate(text: &[u8], range: Range<usize>, kind: &'static str) -> Candidate {
    let value = text[range.clone()].to_vec();
    Candidate { range, kind, value, core: 0, is_format: false, services: Vec::new() }
}

/// In a short file of keys: a token alone on its line, and the fields of `.pgpass` and `shadow`.
pub fn unnamed(text: &[u8]) -> Vec<Candidate> {
    const LONE_LINES: usize = 16;
    let is_short = memchr::memchr_iter(b'\n', text).nth(LONE_LINES).is_none();
    let read = |line: &[u8]| {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        let (value, kind) = match Vec::from_iter(line.splitn(6, |&byte| byte == b':'))[..] {
            _ if line.iter().any(|&byte| byte <= b' ') => return None,
            [_, hash, _, ..] if hash.starts_with(b"$") && hash.len() >= 20 => {
                (hash, "password_hash")
            }
            [_, port, _, _, password] if port == b"*" || port.iter().all(u8::is_ascii_digit) => {
                (Some(password).filter(|it| shape::may_be_password(it))?, "password")
            }
            [_] if is_short
                && line.len() >= 12
                && !line.iter().rev().skip_while(|&&it| it == b'=').any(|&it| it == b'=') =>
            {
                let is_likely = shape::is_random(line) || shape::wordiness(line) < 45;
                (Some(line).filter(|it| is_likely && shape::is_distinctive(it))?, "secret")
            }
            _ => return None,
        };
        let start = text.element_offset(value.first()?)?;
        Some(candidate(text, start..start + value.len(), kind))
    };
    text.split(|&byte| byte == b'\n').filter_map(read).collect()
}

/// The name that the value at `start` is given to, whatever it is.
pub fn name_before(text: &[u8], start: usize) -> Option<String> {
    let before = &text[start.saturating_sub(2 * LONGEST_NAME)..start];
    let between = before.iter().rev().take_while(|it| b"\"' \t:=".contains(it)).count();
    let (before, between) = before.split_at(before.len() - between);
    let name = &before[name_start(before, before.len())..];
    (between.iter().any(|it| b":=".contains(it)) && !name.is_empty() && !shape::is_random(name))
        .then(|| String::from_utf8_lossy(name).into_owned())
}
