//! Finds runs of the protected words. Only every few are indexed, and a text is tried at each of its own.

use std::ops::Range;

use super::Likeness;
use crate::text::{hash_of, is_common, words};

const SHORTEST: usize = 8;
/// Of those, the ones that say something.
const TELLING: usize = 4;
const SHINGLE: usize = 5;
const STRIDE: usize = SHORTEST - SHINGLE + 1;
/// Bounds the work at each word of a text.
const PLACES_TRIED: usize = 4;

type Word = (Range<usize>, u64);

/// Each a shingle's hash, and where it starts.
#[derive(Clone, Default)]
pub struct Quotes(Vec<(u32, u32)>);

fn hash(shingle: &[Word; SHINGLE]) -> u32 {
    hash_of(shingle.each_ref().map(|it| it.1)) as u32
}

impl Quotes {
    pub fn add(&mut self, source: &str, start: usize) {
        let mut last = <[Word; SHINGLE]>::default();
        for (count, word) in (1..).zip(words(&source[start..])) {
            last.rotate_left(1);
            last[SHINGLE - 1] = word;
            if count >= SHINGLE && (count - SHINGLE).is_multiple_of(STRIDE) {
                self.0.push((hash(&last), (start + last[0].0.start) as u32));
            }
        }
    }

    pub fn finish(&mut self) {
        self.0.sort_unstable();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn find(&self, source: &str, text: &str) -> Vec<Likeness> {
        let (words, mut found) = (Vec::from_iter(words(text)), Vec::new());
        let (mut at, mut done) = (0, 0);
        while let Some(shingle) = words[at..].first_chunk() {
            let hash = hash(shingle);
            let same = self.0[self.0.partition_point(|it| it.0 < hash)..]
                .iter()
                .take_while(|it| it.0 == hash);
            let runs = same
                .take(PLACES_TRIED)
                .map(|it| shared_run(source, it.1 as usize, &words, done, at));
            let longest = runs.max_by_key(|(run, _)| run.len());
            let Some((run, source)) = longest.filter(|(run, _)| run.len() >= SHORTEST) else {
                at += 1;
                continue;
            };
            (at, done) = (run.end, run.end);
            let range = words[run.start].0.start..words[run.end - 1].0.end;
            let is_telling = |it: &&Word| !is_common(it.1) && it.0.len() > 2;
            let mut telling =
                Vec::from_iter(words[run].iter().filter(is_telling).take(64).map(|it| it.1));
            telling.sort_unstable();
            telling.dedup();
            found.extend((telling.len() >= TELLING).then_some(Likeness {
                range,
                source,
                score: 1.0,
            }));
        }
        found
    }
}

/// The words around `own[at]`, from `first` on, that the source has around `place`; and their bytes there.
fn shared_run(
    source: &str,
    place: usize,
    own: &[Word],
    first: usize,
    at: usize,
) -> (Range<usize>, Range<usize>) {
    let is_same = |(a, b): &(Word, &Word)| a.1 == b.1;
    let after = words(&source[place..]).zip(&own[at..]).take_while(is_same);
    let (ahead, end) =
        after.fold((0, place), |(count, _), (word, _)| (count + 1, place + word.0.end));
    let from = source.floor_char_boundary(place.saturating_sub(32 * STRIDE));
    let before = Vec::from_iter(words(&source[from..place])).into_iter().rev();
    let before = before.zip(own[first..at].iter().rev()).take_while(is_same);
    let (behind, start) =
        before.fold((0, place), |(count, _), (word, _)| (count + 1, from + word.0.start));
    (at - behind..at + ahead, start..end)
}
