//! Finds the protected sentence that another one restates.

use std::ops::Range;

use foldhash::HashMap;

use super::Likeness;
use crate::model::{Model, ModelError, Vector, likeness};
use crate::text::{around, sentences, stems};

const FEWEST_STEMS: usize = 2;
/// A fact's subject is often named in the sentence, or the field, before it.
const CONTEXT_BYTES: usize = 300;
/// A word in more passages than this does not pick one out.
const COMMON_STEM: usize = 256;
const CANDIDATES: usize = 4;
const STUDIED_AT_ONCE: usize = 48;

/// By words alone, a sentence needs this many that say something, and this share of them.
const REFORMATTED: (usize, f32) = (5, 0.8);
/// The model's part in a score. The rest is for shared words.
const MEANING: f32 = 0.5;
const PARAPHRASED: f32 = 0.48;

#[derive(Clone, Default)]
pub struct Passages {
    ranges: Vec<Range<usize>>,
    by_stem: HashMap<u64, Vec<u32>>,
    /// Of the first of `ranges`.
    vectors: Vec<Vector>,
}

fn best(mut scored: Vec<(usize, f32)>) -> impl Iterator<Item = usize> {
    let order = |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if scored.len() > CANDIDATES {
        scored.select_nth_unstable_by(CANDIDATES, order);
        scored.truncate(CANDIDATES);
    }
    scored.sort_unstable_by(order);
    scored.into_iter().map(|it| it.0)
}

impl Passages {
    pub fn add(&mut self, source: &str, start: usize) {
        for range in sentences(source.get(start..).unwrap_or_default()) {
            let range = start + range.start..start + range.end;
            let (stems, number) = (stems(&source[range.clone()]), self.ranges.len() as u32);
            if stems.len() >= FEWEST_STEMS
                && source[range.clone()].contains(|it: char| it == ' ' || !it.is_ascii())
            {
                stems
                    .into_iter()
                    .for_each(|stem| self.by_stem.entry(stem).or_default().push(number));
                self.ranges.push(range);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn is_studied(&self) -> bool {
        self.vectors.len() == self.ranges.len()
    }

    pub fn study(&mut self, source: &str, model: &Model) -> Result<bool, ModelError> {
        let next = self.ranges[self.vectors.len()..].iter().take(STUDIED_AT_ONCE);
        let vectors = model.embed(next.map(|range| &source[range.clone()]))?;
        self.vectors.extend(&vectors);
        Ok(!vectors.is_empty())
    }

    pub fn by_words(&self, source: &str, sentence: &str) -> Option<Likeness> {
        let own = Some(stems(sentence)).filter(|it| it.len() >= REFORMATTED.0)?;
        let scored = self
            .sharing_words(&own)
            .map(|it| (it, self.share_of(&own, source, it, CONTEXT_BYTES / 2)));
        self.nearest(sentence, scored, REFORMATTED.1)
    }

    pub fn by_meaning(&self, source: &str, sentence: &str, vector: &Vector) -> Option<Likeness> {
        let (own, alike) =
            (stems(sentence), Vec::from_iter(self.vectors.iter().map(|it| likeness(it, vector))));
        let score = |number: usize| {
            let words = self.share_of(&own, source, number, CONTEXT_BYTES);
            Some((number, MEANING * alike.get(number)? + (1.0 - MEANING) * words))
        };
        let candidates =
            best(alike.iter().copied().enumerate().collect()).chain(self.sharing_words(&own));
        self.nearest(sentence, candidates.filter_map(score), PARAPHRASED)
    }

    fn nearest(
        &self,
        sentence: &str,
        scored: impl Iterator<Item = (usize, f32)>,
        least: f32,
    ) -> Option<Likeness> {
        let (number, score) = scored.reduce(|best, it| if it.1 > best.1 { it } else { best })?;
        (score >= least).then(|| Likeness {
            range: 0..sentence.len(),
            source: self.ranges[number].clone(),
            score,
        })
    }

    fn sharing_words(&self, stems: &[u64]) -> impl Iterator<Item = usize> + use<> {
        let mut weights = HashMap::<usize, f32>::default();
        for passages in
            stems.iter().filter_map(|it| self.by_stem.get(it)).filter(|it| it.len() <= COMMON_STEM)
        {
            let weight = (1.0 + self.ranges.len() as f32 / passages.len() as f32).ln();
            passages.iter().for_each(|&it| *weights.entry(it as usize).or_default() += weight);
        }
        best(weights.into_iter().collect())
    }

    /// How much of `own` is in a passage, or near it.
    fn share_of(&self, own: &[u64], source: &str, passage: usize, margin: usize) -> f32 {
        let near = stems(&source[around(source, &self.ranges[passage], margin)]);
        own.iter().filter(|it| near.binary_search(it).is_ok()).count() as f32
            / own.len().max(1) as f32
    }
}
