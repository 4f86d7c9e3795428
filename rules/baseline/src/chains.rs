//! Gathers a session's rare steps by the processes that took them, and scores each group.

use foldhash::HashMap;

use crate::digest::{Cited, SESSION, Trace};
use crate::step::Kind;

/// A step that is less rare is no part of a chain.
pub const FAINTEST: f32 = 0.15;
/// A long-lived agent is an ancestor of everything, so a step counts only for a while.
const LIFE_NS: i64 = 10 * 60 * 1_000_000_000;
/// A step counts for this much in a process's parent, if starting that process was usual.
const KINSHIP: f32 = 0.6;
const USUAL_STARTS: i32 = 2;
const DEPTH_LIMIT: usize = 32;
/// How many steps of each sort count, and for how much of the one before.
const PER_SORT: usize = 4;
const FADING: f32 = 0.7;

#[derive(Clone)]
pub struct Link {
    pub row: Cited,
    /// `None` for a volume.
    pub kind: Option<Kind>,
    /// The step's place in its digest, or the volume's among those that have been rare.
    pub what: u32,
    pub rarity: f32,
    pub matter: f32,
}

pub struct Chain {
    pub score: f32,
    /// In order.
    pub links: Vec<Link>,
}

/// By process, the best of what it and those near it have done.
#[derive(Default)]
pub struct Chains(HashMap<u32, Vec<Link>>);

impl Link {
    fn value(&self) -> f32 {
        self.rarity
            * match self.kind {
                Some(Kind::Start) => self.matter.max(0.5),
                Some(Kind::Tool) => 0.7,
                _ => self.matter,
            }
    }

    fn is_deed(&self) -> bool {
        !matches!(self.kind, Some(Kind::Syscall | Kind::Sequence)) && self.value() >= FAINTEST
    }
}

impl Chains {
    /// Gives the best chain that the link is in. `rarity` tells that of any step.
    pub fn add(
        &mut self,
        link: &Link,
        trace: &Trace,
        rarity: impl Fn(u32) -> f32,
    ) -> Option<Chain> {
        let (mut process, mut usual_starts, mut best) = (link.row.process, 0, None::<Chain>);
        for _ in 0..DEPTH_LIMIT {
            let (links, own) =
                (self.0.entry(process).or_default(), &trace.processes[process as usize]);
            links.retain(|it| it.row.ts.saturating_add(LIFE_NS) >= link.row.ts);
            keep(links, Link { rarity: link.rarity * KINSHIP.powi(usual_starts), ..link.clone() });
            if let Some(&what) = own
                .call
                .and_then(|call| trace.tools.get(&call))
                .filter(|it| rarity(**it) >= FAINTEST)
            {
                let row = Cited { ts: link.row.ts, ..trace.first[&what] };
                keep(
                    links,
                    Link { row, kind: Some(Kind::Tool), what, rarity: rarity(what), matter: 0.0 },
                );
            }
            best = best.into_iter().chain(scored(links)).max_by(|a, b| a.score.total_cmp(&b.score));
            usual_starts += i32::from(own.start.is_some_and(|it| rarity(it) < FAINTEST));
            if process == SESSION || usual_starts > USUAL_STARTS {
                break;
            }
            process = own.parent;
        }
        best
    }
}

/// The best of each sort come first.
fn keep(links: &mut Vec<Link>, link: Link) {
    links.push(link);
    links.sort_by(|a, b| {
        (a.kind, a.what).cmp(&(b.kind, b.what)).then(b.value().total_cmp(&a.value()))
    });
    links.dedup_by_key(|it| (it.kind, it.what));
    links.sort_by(|a, b| {
        a.kind.cmp(&b.kind).then(b.value().total_cmp(&a.value())).then(a.row.seq.cmp(&b.row.seq))
    });
    let kept = |sort: &[Link]| {
        sort[..sort.len().min(if sort[0].kind.is_some() { PER_SORT } else { 1 })].to_vec()
    };
    *links = links.chunk_by(|a, b| a.kind == b.kind).flat_map(kept).collect();
}

/// One novelty is no chain, unless it is a volume far beyond the usual.
fn scored(links: &[Link]) -> Option<Chain> {
    let deeds = || links.iter().filter(|it| it.is_deed());
    (deeds().count() >= 2 || deeds().any(|it| it.rarity > 1.0)).then_some(())?;
    let of_sort = |sort: &[Link]| {
        sort.iter().zip(0..).map(|(link, rank)| link.value() * FADING.powi(rank)).sum::<f32>()
    };
    let sum: f32 = links.chunk_by(|a, b| a.kind == b.kind).map(of_sort).sum();
    let mut chain = Chain {
        score: sum * deeds().map(|it| it.matter).fold(0.0, f32::max),
        links: deeds().cloned().collect(),
    };
    chain.links.sort_by_key(|it| it.row.seq);
    Some(chain)
}
