//! Values that a name, or the file that they are in, calls secret.

use std::ops::Range;

use crate::formats::Candidate;
use crate::scan::Place;
use crate::shape;

/// Each word of [`WORDS`] begins with one of these.
pub const STEMS: [&str; 8] =
    ["auth", "cookie", "credential", "key", "pass", "pwd", "secret", "token"];
const WORDS: &str = "auth authorization cookie credential credentials key keys pass passphrase passwd password pw pwd secret token";
/// After one of those words, these name something about the secret.
const ABOUT: &str = "alg algorithm arn digest dir endpoint expiry file fingerprint hash header host id ids length name path prefix \
    region sha sock timeout type uri url user username version";
/// Before one, these name something that is no secret.
const HARMLESS: &str = "ask cache continuation gpg idempotency next page progress pub public publishable sync websocket";
/// Before `key`, these make it one.
const PRIVATE: &str = "access account admin api app auth client encryption license master private secret service signing subscription";
const LOGIN_COOKIES: [&str; 6] = ["auth", "jwt", "login", "sess", "sid", "token"];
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

/// What stands between a name and its value.
#[derive(Clone, Copy)]
struct Sign {
    /// With no space on either side.
    is_tight: bool,
    quote: Option<u8>,
}

impl Cursor<'_> {
    fn sign(&mut self, may_be_a_space: bool) -> Option<Sign> {
        let (is_quote, is_blank) = (|it: &u8| b"\"'".contains(it), |it: &u8| b" \t".contains(it));
        self.skip(1, is_quote);
        let spaces = self.skip(32, is_blank);
        let is_tight = match self.eat(&["=>", ":=", "=", ":"]) {
            true => spaces + self.skip(32, is_blank) == 0,
            false => (may_be_a_space && spaces > 0).then_some(true)?,
        };
        self.at += usize::from(self.text[self.at..].starts_with(b"[\""));
        Some(Sign {
            is_tight,
            quote: (self.skip(1, is_quote) == 1).then(|| self.text[self.at - 1]),
        })
    }

    /// Goes to the value of the first cookie that could be a login.
    fn login_cookie(&mut self) -> Option<()> {
        (0..32).find_map(|_| {
            let name = self.at..self.at + self.skip(LONGEST_NAME, is_name_byte);
            let name = String::from_utf8_lossy(&self.text[name]).to_ascii_lowercase();
            let is_login = self.eat(&["="]) && LOGIN_COOKIES.iter().any(|word| name.contains(word));
            if !is_login {
                self.skip(256, |it| *it > b' ');
                self.eat(&[" "]);
            }
            is_login.then_some(())
        })
    }

    /// Goes past a word such as `Bearer`.
    fn scheme(&mut self) {
        let start = self.at;
        self.skip(12, u8::is_ascii_alphabetic);
        if !self.eat(&[" "]) {
            self.at = start;
        }
    }

    fn value(
        &mut self,
        Sign { quote, .. }: Sign,
        place: Place,
        is_password: bool,
    ) -> Option<Range<usize>> {
        let (start, may_have_spaces) =
            (self.at, is_password && (quote.is_some() || place == Place::Keys));
        let ends: &[u8] = match (&quote, place) {
            (Some(quote), _) => &[*quote, b'\\'],
            (None, Place::Keys) => b"",
            (None, Place::Text) => b"\"'\\`,;&()<>[]{}",
        };
        self.skip(shape::LONGEST + 1, |it| *it > b' ' && !ends.contains(it));
        if may_have_spaces {
            let word_end = self.at;
            self.skip(LONGEST_NAME, |it| *it >= b' ' && !ends.contains(it));
            let rest = &self.text[word_end..self.at];
            // What follows may be another setting, or a comment.
            let is_other = quote.is_none()
                && (self.text[start - 1] != b'=' || rest.iter().any(|it| b"=#".contains(it)));
            self.at = word_end + if is_other { 0 } else { rest.trim_ascii_end().len() };
        }
        let next = self.text.get(self.at);
        let is_whole =
            quote.map_or(!next.is_some_and(|it| b"([{".contains(it)), |it| next == Some(&it));
        (is_whole && self.at - start >= shape::SHORTEST).then_some(start..self.at)
    }
}

/// The value that is given to the name in which one of [`STEMS`] stands at `stem`.
pub fn read(text: &[u8], stem: usize, place: Place) -> Option<Candidate> {
    let mut cursor = Cursor { text, at: stem };
    cursor.skip(LONGEST_NAME, is_name_byte);
    if !text.get(cursor.at).is_some_and(|next| b"\"' \t=:".contains(next)) {
        return None;
    }
    let (start, from_stem) = (name_start(text, stem), &text[stem..cursor.at]);
    let is_option =
        text[start..].starts_with(b"--") || (place == Place::Keys && from_stem == b"password");
    let (sign, word) = (cursor.sign(is_option)?, secret_word(&text[start..stem], from_stem)?);
    match word {
        "cookie" => cursor.login_cookie()?,
        "authorization" => cursor.scheme(),
        _ => _ = cursor.eat(&["bearer "]),
    }
    let tail = &from_stem[word.len()..];
    let is_last = tail.iter().all(|it| !it.is_ascii_alphabetic());
    let is_password = word.starts_with('p') && is_last;
    let range = cursor.value(sign, place, is_password)?;
    let (value, is_bare) = (&text[range.clone()], sign.quote.is_none());
    let is_plain_key = word.starts_with("key") && !is_private(&text[start..stem]);
    let is_likely = match place {
        // As in `AUTH_MODE`, the name may be a setting's.
        Place::Keys if is_plain_key || !is_last || word == "auth" => {
            value.len() >= 12 && shape::is_random(value)
        }
        Place::Keys => is_password || value.len() >= 12,
        // A long name is a type's or a constant's, and more colons make a table's row.
        Place::Text if tail.iter().filter(|it| b"_-".contains(it)).count() > 1 => false,
        Place::Text if is_bare && text[..range.start].ends_with(b":") && value.contains(&b':') => {
            false
        }
        Place::Text if is_plain_key => {
            sign.is_tight
                && is_bare
                && from_stem == b"KEY"
                && value.len() >= 16
                && shape::is_random(value)
        }
        Place::Text if is_password && (sign.is_tight || !is_bare) => {
            shape::may_be_password(value)
                && (value.iter().any(u8::is_ascii_digit) || shape::is_random(value))
        }
        Place::Text => value.len() >= 12 && shape::is_random(value),
    };
    let has_path = value.windows(2).any(|it| it == b"::");
    let is_code =
        is_bare && !sign.is_tight && (has_path || (value.contains(&b'(') && value.contains(&b')')));
    (is_likely && !is_code && shape::is_distinctive(value)).then(|| Candidate {
        services: Vec::from_iter(npm_registry(&text[start.saturating_sub(256)..start])),
        ..candidate(text, range, if is_password { "password" } else { "secret" })
    })
}

/// The host in `//host/path/:`, which stands before a name in `.npmrc`.
fn npm_registry(before: &[u8]) -> Option<String> {
    let line =
        before.strip_suffix(b"/:")?.rsplit(|&byte| byte == b'\n').next()?.strip_prefix(b"//")?;
    Some(
        String::from_utf8_lossy(line.split(|byte| b"/:".contains(byte)).next()?)
            .to_ascii_lowercase(),
    )
}

/// The password in curl's `-u name:password`, which starts at `start`.
pub fn user_option(text: &[u8], start: usize) -> Option<Candidate> {
    let mut cursor = Cursor { text, at: start + "-u ".len() };
    cursor.skip(LONGEST_NAME, |it| *it > b' ' && *it != b':');
    cursor.eat(&[":"]).then_some(())?;
    let range = cursor.at
        ..cursor.at + cursor.skip(shape::LONGEST, |it| *it > b' ' && !b"\"'\\;".contains(it));
    let value = &text[range.clone()];
    (shape::is_distinctive(value) && shape::is_random(value))
        .then(|| candidate(text, range, "password"))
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
    let is_about = first.len() < from_stem.len()
        && last_word_is(from_stem, ABOUT)
        && !from_stem.eq_ignore_ascii_case(b"secret_id");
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
