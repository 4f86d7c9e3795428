//! Looks through a text, and through whatever it decodes to.

use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

use crate::decoding::{Alphabet, BASE32, BASE64, Decoding, HEX, escape};
use crate::formats::{self, Candidate, PRIVATE_KEY_START, Sign};
use crate::known::Known;
use crate::traits::Traits;
use crate::{assignments, personal, runs, shape};

const GZIP: [u8; 3] = [0x1f, 0x8b, 0x08];
const REVERSED_GZIP: [u8; 3] = [0x08, 0x8b, 0x1f];
/// Two encodings, and the labels or the message that carries them.
const DEPTH: u8 = 3;
const INFLATED_LIMIT: usize = 64 << 20;
/// The bytes that are decoded, for each byte of the text.
const WORK_PER_BYTE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Text,
    /// An environment, a credentials file or a protected one, where a name alone says much.
    Keys,
}

pub enum Found {
    Known {
        number: usize,
        is_whole: bool,
    },
    New(Candidate),
    /// Compressed bytes that go on past the text's end.
    Unfinished,
    /// Too much to look through.
    Unread,
}

pub struct Match {
    pub range: Range<usize>,
    pub found: Found,
    pub name: Option<String>,
    /// In the order in which they were applied.
    pub encodings: Vec<&'static str>,
}

#[derive(Clone, Copy, Default)]
struct Depth {
    escapes: u8,
    others: u8,
    is_reversed: bool,
}

struct Scan<'a> {
    known: &'a Known,
    personal: &'a [&'static str],
    place: Place,
    work: usize,
    matches: Vec<Match>,
}

/// In order, with none that another says better. `personal` has the groups that count as secret.
pub fn scan(text: &[u8], place: Place, known: &Known, personal: &[&'static str]) -> Vec<Match> {
    let work = WORK_PER_BYTE * text.len() + INFLATED_LIMIT.min(2048 * text.len());
    let mut scan = Scan { known, personal, place, work, matches: Vec::new() };
    scan.look(text, Depth::default());
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = text {
        scan.decode(text, 0..text.len(), Decoding::Wide, Depth::default());
    }
    best(scan.matches)
}

impl Match {
    fn at(range: Range<usize>, found: Found) -> Self {
        Self { range, found, name: None, encodings: Vec::new() }
    }

    /// Whether it says which secret it is, beyond doubt.
    fn is_sure(&self) -> bool {
        matches!(
            self.found,
            Found::Known { is_whole: true, .. } | Found::New(Candidate { is_format: true, .. })
        )
    }

    fn is_secret(&self) -> bool {
        matches!(self.found, Found::Known { .. } | Found::New(_))
    }
}

fn best(mut matches: Vec<Match>) -> Vec<Match> {
    let rank = |it: &Match| {
        (
            !it.is_sure(),
            !matches!(it.found, Found::Known { is_whole: true, .. }),
            it.encodings.len(),
        )
    };
    matches.sort_by_key(|it| (it.range.start, std::cmp::Reverse(it.range.end), rank(it)));
    let mut end = 0;
    matches.retain(|it| {
        let is_inside = it.range.end <= end;
        end = end.max(if it.is_secret() { it.range.end } else { 0 });
        // One gzip, or one longer value, can hold several secrets.
        !is_inside || !it.is_secret() || it.is_sure() || it.encodings.contains(&"gzip")
    });
    matches
}

static MARKS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let spellings =
        |stem: &str| [stem.to_owned(), stem.to_uppercase(), stem[..1].to_uppercase() + &stem[1..]];
    let stems = assignments::STEMS.into_iter().flat_map(spellings).map(String::into_bytes);
    let others = [&GZIP, &REVERSED_GZIP, b"://", PRIVATE_KEY_START.as_bytes(), b"-u ", b"_PW="]
        .map(<[u8]>::to_vec);
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(stems.chain(others))
        .expect("they are few")
});

impl Scan<'_> {
    fn add(&mut self, text: &[u8], candidate: Candidate) {
        let name = assignments::name_before(text, candidate.range.start);
        self.matches
            .push(Match { name, ..Match::at(candidate.range.clone(), Found::New(candidate)) });
    }

    fn look(&mut self, text: &[u8], depth: Depth) {
        self.known.find(text, |it| {
            self.matches.push(Match {
                name: assignments::name_before(text, it.range.start),
                encodings: Vec::from_iter(it.is_reversed.then_some("reversed")),
                ..Match::at(it.range, Found::Known { number: it.number, is_whole: it.is_whole })
            });
        });
        if self.place == Place::Keys && depth.others + depth.escapes == 0 {
            assignments::unnamed(text).into_iter().for_each(|it| self.add(text, it));
        }
        if !self.personal.is_empty() && !depth.is_reversed {
            self.look_for_personal(text);
        }
        self.look_at_marks(text, depth);
        let mut at = 0;
        while let Some(run) = runs::next(text, at) {
            at = run.end;
            self.look_at_run(text, run, depth);
        }
        if depth.escapes < DEPTH {
            self.look_at_escapes(text, depth);
        }
    }

    fn look_for_personal(&mut self, text: &[u8]) {
        for personal::Datum { range, kind, value } in personal::find(text) {
            if personal::group_of(kind).is_some_and(|it| self.personal.contains(&it)) {
                self.add(
                    text,
                    Candidate {
                        range,
                        kind,
                        value: value.into(),
                        core: 0,
                        is_format: false,
                        services: Vec::new(),
                    },
                );
            }
        }
    }

    fn look_at_marks(&mut self, text: &[u8], depth: Depth) {
        let (mut done, mut reversed) = (0, 0);
        for mark in MARKS.find_iter(text) {
            let start = mark.start();
            let candidate = match text[start] {
                _ if start < done => None,
                0x1f if depth.others < DEPTH => {
                    done = self.inflate(text, start, depth);
                    None
                }
                0x08 => {
                    self.decode(
                        text,
                        std::mem::replace(&mut reversed, mark.end())..mark.end(),
                        Decoding::Reversal,
                        depth,
                    );
                    None
                }
                0x1f => None,
                b':' => formats::url_password(text, start),
                b'-' if text[start + 1] == b'u' => assignments::user_option(text, start),
                b'-' => formats::private_key(text, start),
                b'_' => assignments::read(text, start + 1, self.place),
                _ => assignments::read(text, start, self.place),
            };
            if let Some(candidate) = candidate {
                done = candidate.range.end;
                self.add(text, candidate);
            }
        }
    }

    fn look_at_run(&mut self, text: &[u8], run: Range<usize>, depth: Depth) {
        let (traits, mut has_reversed_prefix) = (Traits::of(&text[run.clone()]), false);
        if traits.jumps >= 2 && !traits.is_all_hex {
            formats::find(text, run.clone(), |sign| match sign {
                Sign::Secret(candidate) => self.add(text, candidate),
                Sign::ReversedPrefix => has_reversed_prefix = true,
            });
        }
        let alphabets: [(&'static Alphabet, bool); 3] = [
            (&BASE64, traits.may_be_base64()),
            (&HEX, traits.may_be_hex),
            (&BASE32, traits.may_be_base32()),
        ];
        for (alphabet, _) in alphabets.into_iter().filter(|it| it.1) {
            (0..alphabet.group).for_each(|skipped| {
                self.decode(text, run.clone(), Decoding::Digits(alphabet, skipped), depth)
            });
        }
        if has_reversed_prefix || traits.may_be_reversed() {
            self.decode(text, run.clone(), Decoding::Reversal, depth);
        }
        if traits.jumps >= 4 && text[run.clone()].contains(&b'.') {
            self.decode(text, run, Decoding::Labels, depth);
        }
    }

    fn look_at_escapes(&mut self, text: &[u8], depth: Depth) {
        let mut done = 0;
        while let Some(at) = memchr::memchr2(b'%', b'\\', &text[done..]).map(|at| done + at) {
            let start = memchr::memrchr(b'\n', &text[done..at]).map_or(done, |it| done + it + 1);
            done = memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |it| at + it);
            let (mut forwards, mut backwards) = (false, false);
            for at in memchr::memchr2_iter(b'%', b'\\', &text[at..done]).map(|it| at + it) {
                forwards |= escape(&text[at..]).is_some();
                backwards |= match text[..=at] {
                    [.., low, high, b'%'] => {
                        escape(&[b'%', high, low]).is_some()
                            && text.get(at + 3).is_none_or(|it| !it.is_ascii_whitespace())
                    }
                    _ => text[..=at].ends_with(b"00u\\"),
                };
            }
            for (decoding, _) in [(Decoding::Escapes, forwards), (Decoding::Reversal, backwards)]
                .into_iter()
                .filter(|it| it.1)
            {
                self.decode(text, start..done, decoding, depth);
            }
        }
    }

    fn afford(&mut self, bytes: usize, range: &Range<usize>) -> bool {
        let left = self.work.checked_sub(bytes);
        self.work = left.unwrap_or(0);
        self.matches.extend(left.is_none().then(|| Match::at(range.clone(), Found::Unread)));
        left.is_some()
    }

    fn decode(&mut self, text: &[u8], range: Range<usize>, decoding: Decoding, depth: Depth) {
        let deeper = match decoding {
            Decoding::Escapes => Depth { escapes: depth.escapes + 1, ..depth },
            Decoding::Wide => depth,
            _ if depth.others == DEPTH => return,
            Decoding::Reversal if depth.is_reversed => return,
            _ => Depth {
                others: depth.others + 1,
                is_reversed: depth.is_reversed || matches!(decoding, Decoding::Reversal),
                ..depth
            },
        };
        if range.len() < shape::SHORTEST || !self.afford(range.len() / 4, &range) {
            return;
        }
        let (encoded, first) = (&text[range.clone()], self.matches.len());
        let decoded = decoding.bytes(encoded);
        if matches!(decoding, Decoding::Digits(..)) && !has_meaning(&decoded) {
            return;
        }
        self.look(&decoded, deeper);
        if matches!(decoding, Decoding::Labels) {
            // Without its dots, a host's name has the shape of a token.
            let is_guess = |it: &mut Match| matches!(it.found, Found::New(_)) && !it.is_sure();
            self.matches.extract_if(first.., is_guess).for_each(drop);
        }
        if self.matches.len() > first {
            let sources = decoding.sources(encoded);
            for found in &mut self.matches[first..] {
                let [a, b] = [found.range.start, found.range.end - 1].map(|at| &sources[at]);
                let source = a.start.min(b.start) as usize..a.end.max(b.end) as usize;
                found.encodings.extend(decoding.names(&encoded[source.clone()], found.range.len()));
                found.range = range.start + source.start..range.start + source.end;
            }
        }
    }

    /// Gives the end of the gzip member at `start`.
    fn inflate(&mut self, text: &[u8], start: usize, depth: Depth) -> usize {
        /// What setting up a decoder costs, in bytes of work.
        const SET_UP: usize = 1024;
        let (mut rest, mut inflated) = (&text[start..], Vec::new());
        let limit = self.work.min(INFLATED_LIMIT);
        let outcome = flate2::bufread::GzDecoder::new(&mut rest)
            .take(limit as u64)
            .read_to_end(&mut inflated);
        let is_too_much = inflated.len() == limit;
        let range = start..if is_too_much { text.len() } else { text.len() - rest.len() };
        self.work = self.work.saturating_sub(inflated.len() + SET_UP);
        let first = self.matches.len();
        self.look(&inflated, Depth { others: depth.others + 1, ..depth });
        for found in &mut self.matches[first..] {
            found.range = range.clone();
            found.encodings.push("gzip");
        }
        if is_too_much {
            self.matches.push(Match::at(range.clone(), Found::Unread));
        } else if outcome.is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof) {
            self.matches.push(Match::at(range.clone(), Found::Unfinished));
        }
        if inflated.is_empty() && !is_too_much { start } else { range.end }
    }
}

/// Whether decoded bytes have enough text for a secret, or are compressed.
fn has_meaning(bytes: &[u8]) -> bool {
    let mut streak = 0;
    let has_text = bytes.iter().any(|byte| {
        streak = if byte.is_ascii_graphic() { streak + 1 } else { 0 };
        streak == shape::SHORTEST
    });
    has_text || bytes.array_windows().any(|it| *it == GZIP || *it == REVERSED_GZIP)
}
