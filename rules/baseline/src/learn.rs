//! Counts the sessions that take each step, and sets the threshold from sessions that are held out.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use crate::baseline::{Baseline, FEWEST_SESSIONS};
use crate::chains::{Chains, FAINTEST, Link};
use crate::digest::{Cited, Digest};
use crate::rarity::{self, Tally};

/// Each session is scored by a baseline of the other nine tenths.
const FOLDS: usize = 10;
/// However alike the sessions were, two new steps of ordinary work stay under it.
const LOWEST_THRESHOLD: f32 = 0.8;

/// Every key, and for each step its places among them: its lineage, that of anybody's, and its key by `exe`.
struct Keys {
    all: IndexSet<String, foldhash::fast::RandomState>,
    of_steps: Vec<[Vec<usize>; 3]>,
    contexts: Vec<Option<usize>>,
}

impl Keys {
    fn of(digest: &Digest) -> Self {
        let mut keys =
            Self { all: IndexSet::default(), of_steps: Vec::new(), contexts: Vec::new() };
        for number in 0..digest.steps.len() as u32 {
            let step = digest.step(number);
            let places =
                [step.lineage(), step.by_anybody().lineage(), vec![digest.key_by_exe(number)]].map(
                    |lineage| {
                        let places = Vec::from_iter(
                            lineage.into_iter().map(|key| keys.all.insert_full(key).0),
                        );
                        keys.contexts.resize(keys.all.len(), None);
                        places
                            .array_windows()
                            .for_each(|&[context, own]| keys.contexts[own] = Some(context));
                        places
                    },
                );
            keys.of_steps.push(places);
        }
        keys
    }

    /// `sessions` has each one's keys.
    fn tally<'a>(&self, sessions: impl Iterator<Item = &'a Vec<u32>> + Clone) -> Vec<Tally> {
        let mut tallies = vec![Tally::default(); self.all.len()];
        sessions.clone().flatten().for_each(|&key| tallies[key as usize].sessions += 1);
        for own in sessions {
            let alone = own.iter().filter(|&&key| tallies[key as usize].sessions == 1);
            let mut contexts = Vec::from_iter(alone.filter_map(|&key| self.contexts[key as usize]));
            contexts.sort_unstable();
            contexts.dedup();
            contexts.into_iter().for_each(|context| tallies[context].novel += 1);
        }
        tallies
    }
}

impl Baseline {
    /// `budget` is the share of harmless sessions that may be flagged.
    pub fn learn(profile: &str, mut digest: Digest, budget: f64) -> Self {
        digest.settle();
        let (keys, count) = (Keys::of(&digest), digest.traces.len());
        let sessions = Vec::from_iter(digest.traces.iter().map(|trace| {
            let mut own = Vec::from_iter(
                trace
                    .first
                    .keys()
                    .flat_map(|&step| keys.of_steps[step as usize].iter().flatten())
                    .map(|&it| it as u32),
            );
            own.sort_unstable();
            own.dedup();
            own
        }));
        let mut volumes = BTreeMap::<String, Vec<u64>>::new();
        for (session, trace) in digest.traces.iter().enumerate() {
            for it in trace.volumes.amounts(&digest) {
                volumes.entry(it.name).or_insert_with(|| vec![0; count])[session] = it.amount;
            }
        }
        let has_history = count >= FEWEST_SESSIONS as usize;
        let steps = Vec::from_iter(digest.traces.iter_mut().map(|it| it.take_fresh()));
        let threshold = has_history.then(|| {
            let fold = |fold| held_out_scores(&digest, &keys, &sessions, &steps, &volumes, fold);
            threshold((0..FOLDS).flat_map(fold).collect(), budget)
        });
        let summary = |(name, mut amounts): (String, Vec<u64>)| {
            amounts.sort_unstable();
            (name, [amounts[count / 2], amounts[count - 1]])
        };
        let tallies = keys.tally(sessions.iter());
        Self {
            profile: profile.to_owned(),
            version: 0,
            sessions: count as u32,
            budget,
            threshold,
            tallies: keys.all.into_iter().zip(tallies).collect(),
            volumes: volumes.into_iter().map(summary).collect(),
        }
    }
}

fn held_out_scores(
    digest: &Digest,
    keys: &Keys,
    sessions: &[Vec<u32>],
    steps: &[Vec<(Cited, u32)>],
    volumes: &BTreeMap<String, Vec<u64>>,
    fold: usize,
) -> Vec<f32> {
    let kept = (0..sessions.len()).filter(|it| it % FOLDS != fold);
    let (tallies, count) =
        (keys.tally(kept.clone().map(|it| &sessions[it])), kept.clone().count() as u32);
    let rarity = |step: u32| {
        let [own, anybodys, _] = keys.of_steps[step as usize]
            .each_ref()
            .map(|places| Vec::from_iter(places.iter().map(|&it| tallies[it])));
        rarity::of_step(digest.step(step).kind, [&own, &anybodys], count)
    };
    let score = |session: usize| {
        let (trace, mut chains) = (&digest.traces[session], Chains::default());
        let rarities =
            foldhash::HashMap::from_iter(trace.first.keys().map(|&step| (step, rarity(step))));
        let steps =
            steps[session].iter().filter(|it| rarities[&it.1] >= FAINTEST).map(|&(row, what)| {
                let step = digest.step(what);
                Link {
                    row,
                    kind: Some(step.kind),
                    what,
                    rarity: rarities[&what],
                    matter: step.matter(),
                }
            });
        let amounts = (0..).zip(trace.volumes.amounts(digest)).map(|(what, it)| {
            let most = kept.clone().map(|session| volumes[&it.name][session]).max().unwrap_or(0);
            Link {
                row: it.last,
                kind: None,
                what,
                rarity: rarity::of_volume(it.amount, most, it.floor),
                matter: it.matter,
            }
        });
        let links = steps.chain(amounts.filter(|it| it.rarity >= FAINTEST));
        links
            .filter_map(|link| chains.add(&link, trace, |step| rarities[&step]))
            .map(|it| it.score)
            .fold(0.0, f32::max)
    };
    (fold..sessions.len()).step_by(FOLDS).map(score).collect()
}

/// Another session like these passes it with a chance of at most `budget`, or of one in their number if that is more.
fn threshold(mut scores: Vec<f32>, budget: f64) -> f32 {
    scores.sort_unstable_by(f32::total_cmp);
    let rank = ((scores.len() + 1) as f64 * (1.0 - budget)).ceil() as usize;
    scores[rank.clamp(1, scores.len()) - 1].max(LOWEST_THRESHOLD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_leaves_the_budget_above_it() {
        let scores = |count: u16| Vec::from_iter((1..=count).rev().map(f32::from));
        assert_eq!(threshold(scores(999), 0.01), 990.0);
        assert_eq!(threshold(scores(99), 0.05), 95.0);
        assert_eq!(threshold(scores(30), 0.01), 30.0);
        assert_eq!(threshold(vec![0.0; 30], 0.01), LOWEST_THRESHOLD);
    }
}
