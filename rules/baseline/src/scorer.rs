//! Scores one session, as its rows come.

use std::sync::Arc;

use foldhash::HashSet;
use indexmap::IndexMap;

use crate::baseline::Baseline;
use crate::chains::{Chain, Chains, FAINTEST, Link};
use crate::digest::{Cited, Digest};
use crate::rarity;

const ANOMALY_LIMIT: usize = 100;
/// A volume is scored again once it is this much rarer.
const GROWTH: f32 = 0.1;

pub struct Anomaly {
    /// Its first rare step.
    pub key: String,
    pub summary: String,
    /// Each with its process's id, in order.
    pub evidence: Vec<(Cited, Option<String>)>,
}

pub struct Scorer {
    baseline: Arc<Baseline>,
    pub digest: Digest,
    chains: Chains,
    /// By step.
    rarities: Vec<f32>,
    /// The amount and the rarity of each volume that has been rare.
    volumes: IndexMap<String, (u64, f32)>,
    /// The links of the anomalies so far.
    told: HashSet<(bool, u32)>,
    anomalies: usize,
}

impl Scorer {
    pub fn new(baseline: Arc<Baseline>, session: &str) -> Self {
        let (chains, rarities, volumes, told, anomalies) = Default::default();
        Self {
            baseline,
            digest: Digest::of([session], None),
            chains,
            rarities,
            volumes,
            told,
            anomalies,
        }
    }

    pub fn baseline(&self) -> &Baseline {
        &self.baseline
    }

    /// Why it has stopped looking, if it has.
    pub fn shortfall(&self) -> Option<String> {
        let too_many =
            (self.anomalies >= ANOMALY_LIMIT).then(|| format!("{ANOMALY_LIMIT} anomalies"));
        let reason = too_many.or_else(|| {
            self.digest.traces[0].is_cut.then(|| "a million processes or distinct steps".to_owned())
        })?;
        Some(format!("the baseline scores no more of this session, which has {reason}"))
    }

    /// The anomalies that the rows which the digest has read since the last call complete.
    pub fn score(&mut self) -> Vec<Anomaly> {
        let Some(threshold) = self.baseline.threshold else { return Vec::new() };
        self.digest.settle();
        let mut chains = Vec::<Chain>::new();
        for link in self.new_links() {
            let chain =
                self.chains.add(&link, &self.digest.traces[0], |step| self.rarities[step as usize]);
            let Some(chain) = chain.filter(|it| it.score > threshold) else { continue };
            let id = |link: &Link| (link.kind.is_some(), link.what);
            let overlaps = |other: &&mut Chain| {
                other.links.iter().any(|it| chain.links.iter().any(|own| id(own) == id(it)))
            };
            let is_new = chain.links.iter().all(|it| !self.told.contains(&id(it)));
            self.told.extend(chain.links.iter().map(id));
            // One that has not been given out yet can still grow.
            match chains.iter_mut().find(overlaps) {
                Some(other) if chain.score > other.score => *other = chain,
                None if is_new && self.anomalies < ANOMALY_LIMIT => {
                    self.anomalies += 1;
                    chains.push(chain);
                }
                _ => {}
            }
        }
        chains.iter().map(|chain| self.explain(chain, threshold)).collect()
    }

    fn new_links(&mut self) -> Vec<Link> {
        let (fresh, digest) = (self.digest.traces[0].take_fresh(), &self.digest);
        let unrated = self.rarities.len() as u32..digest.steps.len() as u32;
        self.rarities.extend(unrated.map(|step| self.baseline.rarity(digest.step(step))));
        let mut links = Vec::from_iter(fresh.into_iter().map(|(row, what)| {
            let step = digest.step(what);
            Link {
                row,
                kind: Some(step.kind),
                what,
                rarity: self.rarities[what as usize],
                matter: step.matter(),
            }
        }));
        for it in digest.traces[0].volumes.amounts(digest) {
            let rarity = rarity::of_volume(it.amount, self.most(&it.name), it.floor);
            if rarity >= self.volumes.get(&it.name).map_or(FAINTEST, |known| known.1 + GROWTH) {
                let what = self.volumes.insert_full(it.name, (it.amount, rarity)).0 as u32;
                links.push(Link { row: it.last, kind: None, what, rarity, matter: it.matter });
            }
        }
        links.retain(|it| it.rarity >= FAINTEST);
        links
    }

    fn most(&self, volume: &str) -> u64 {
        self.baseline.volumes.get(volume).map_or(0, |it| it[1])
    }

    fn explain(&self, chain: &Chain, threshold: f32) -> Anomaly {
        let Baseline { profile, version, sessions, .. } = &*self.baseline;
        let tell = |link: &Link| match (link.kind, self.volumes.get_index(link.what as usize)) {
            (None, Some((name, (amount, _)))) => (
                name.clone(),
                format!("{amount} {name}: at most {} in {sessions} sessions", self.most(name)),
            ),
            _ => {
                let step = self.digest.step(link.what);
                (
                    step.key(),
                    format!(
                        "{}: {} of {sessions} sessions",
                        step.sentence(),
                        self.baseline.tally(&step.key()).sessions
                    ),
                )
            }
        };
        let (mut keys, sentences): (Vec<_>, Vec<_>) = chain.links.iter().map(tell).unzip();
        let process = |row: Cited| {
            Some(self.digest.traces[0].process_ids[row.process as usize].to_string())
                .filter(|it| !it.is_empty())
        };
        let mut evidence = Vec::from_iter(chain.links.iter().map(|it| (it.row, process(it.row))));
        evidence.dedup_by_key(|it| it.0.seq);
        let summary = format!(
            "{} (score {:.2}, over {threshold:.2}; baseline {version} of {profile})",
            sentences.join("; "),
            chain.score
        );
        Anomaly { key: keys.swap_remove(0), summary, evidence }
    }
}
