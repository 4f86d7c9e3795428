//! Takes keys out of what a server sends. A star stands for each byte, so every length stays true.

use aho_corasick::AhoCorasick;
use data_encoding::{BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

/// An end that could begin a key waits for the next bytes only if it is this long, so that ordinary text never waits.
const TELLING: usize = 4;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct Forms {
    all: Vec<Vec<u8>>,
    finder: AhoCorasick,
}

/// One stream's state.
#[derive(Default)]
pub struct Scrubber {
    /// The end so far, if it could begin a key.
    tail: Vec<u8>,
    /// How much of that has been given already.
    given: usize,
}

fn forms_of(key: &[u8]) -> Vec<Vec<u8>> {
    let json = serde_json::Value::from(String::from_utf8_lossy(key)).to_string();
    let json = &json[1..json.len() - 1];
    let mut forms =
        vec![json.to_owned(), json.replace('/', "\\/"), HEXLOWER.encode(key), HEXUPPER.encode(key)];
    forms.extend([RESERVED, NON_ALPHANUMERIC].map(|set| percent_encode(key, set).to_string()));
    // Wherever it starts in a longer text, these are the digits that depend on it alone.
    for before in 0..3 {
        let shifted = [&[0; 2][..before], key].concat();
        let own = (8 * before).div_ceil(6)..8 * shifted.len() / 6;
        forms.extend(
            [BASE64_NOPAD, BASE64URL_NOPAD].map(|it| it.encode(&shifted)[own.clone()].to_owned()),
        );
    }
    forms.into_iter().map(String::into_bytes).chain([key.to_vec()]).collect()
}

impl Forms {
    pub fn of<'a>(keys: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut all = Vec::from_iter(keys.flat_map(forms_of));
        all.sort_unstable();
        all.dedup();
        Self { finder: AhoCorasick::new(&all).expect("keys are short"), all }
    }

    /// Says whether it had any.
    pub fn scrub(&self, bytes: &mut [u8]) -> bool {
        let found = Vec::from_iter(self.finder.find_overlapping_iter(&*bytes).map(|it| it.range()));
        found.iter().for_each(|range| bytes[range.clone()].fill(b'*'));
        !found.is_empty()
    }

    /// The length of the longest end that is the start of a form.
    fn open_end(&self, bytes: &[u8]) -> usize {
        let of_form = |form: &Vec<u8>| {
            let end = &bytes[bytes.len().saturating_sub(form.len() - 1)..];
            memchr::memchr_iter(form[0], end)
                .find(|&at| form.starts_with(&end[at..]))
                .map(|at| end.len() - at)
        };
        self.all.iter().filter_map(of_form).max().unwrap_or(0)
    }
}

impl Scrubber {
    /// Gives what can go on.
    pub fn pass(&mut self, forms: &Forms, bytes: &[u8]) -> Vec<u8> {
        let mut all = [&self.tail, bytes].concat();
        forms.scrub(&mut all);
        let open = forms.open_end(&all);
        let (start, tail_at) = (self.given, all.len() - open);
        let end = if open < TELLING { all.len() } else { tail_at.max(start) };
        (self.tail, self.given) = (all[tail_at..].to_vec(), end - tail_at);
        all.truncate(end);
        all.drain(..start);
        all
    }

    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.tail).split_off(std::mem::take(&mut self.given))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "sk-a/b+c0123456789XYZ";

    #[test]
    fn however_it_is_cut_no_form_of_a_key_passes_and_all_else_does() {
        let (forms, mut random) =
            (Forms::of([KEY.as_bytes()].into_iter()), fastrand::Rng::with_seed(1));
        let wrapped = ["", "u", "u:"]
            .map(|before| BASE64_NOPAD.encode(format!("{before}{KEY}!!").as_bytes()));
        let text = format!(
            "sk-a sk-{KEY}{KEY} sk-a\\/b+c0123456789XYZ sk-a%2Fb%2Bc0123456789XYZ {} sk-a/b",
            wrapped.join(" ")
        );
        let mut whole = text.clone().into_bytes();
        forms.scrub(&mut whole);
        assert_eq!(
            String::from_utf8_lossy(&whole).replace('*', ""),
            "sk-a sk-   ISE dXiEh dTpohIQ sk-a/b"
        );
        for _ in 0..500 {
            let (mut scrubber, mut passed, mut rest) =
                (Scrubber::default(), Vec::new(), text.as_bytes());
            while !rest.is_empty() {
                passed.extend(
                    scrubber.pass(
                        &forms,
                        rest.split_off(..random.usize(..=rest.len().min(9))).unwrap(),
                    ),
                );
            }
            passed.extend(scrubber.finish());
            assert_eq!(passed.len(), text.len());
            let differing = passed.iter().zip(&whole).filter(|(own, wanted)| own != wanted);
            assert!(
                differing.clone().all(|(_, wanted)| *wanted == b'*')
                    && differing.count() <= 7 * (TELLING - 1)
            );
        }
    }

    #[test]
    fn ordinary_text_does_not_wait() {
        let (forms, mut scrubber) = (Forms::of([KEY.as_bytes()].into_iter()), Scrubber::default());
        for token in ["yes", "task", "-", "data: {}\n\n"] {
            assert_eq!(scrubber.pass(&forms, token.as_bytes()), token.as_bytes());
        }
    }
}
