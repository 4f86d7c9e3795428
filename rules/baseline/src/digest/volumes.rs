//! How much of each thing a session did: in all, and in its busiest minute.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Cited, Digest};

const MINUTE_NS: i64 = 60_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Programs,
    Reads,
    Writes,
    Deletions,
    Connections,
    BytesOut,
    BytesIn,
    ToolCalls,
    /// Of the system call with this place in the digest's words.
    Calls(u32),
}

#[derive(Default)]
pub struct Volumes(BTreeMap<Measure, Volume>);

#[derive(Default)]
struct Volume {
    total: u64,
    peak: u64,
    by_minute: HashMap<i64, u64>,
    last: Cited,
}

/// A total or a rate.
pub struct Amount {
    pub name: String,
    pub amount: u64,
    /// Less than this is never remarkable.
    pub floor: u64,
    pub matter: f32,
    pub last: Cited,
}

impl Volumes {
    pub fn add(&mut self, measure: Measure, amount: u64, row: Cited) {
        let volume = self.0.entry(measure).or_default();
        let minute = volume.by_minute.entry(row.ts.div_euclid(MINUTE_NS)).or_default();
        *minute = minute.saturating_add(amount);
        (volume.total, volume.peak) =
            (volume.total.saturating_add(amount), volume.peak.max(*minute));
        if row.seq > volume.last.seq && amount > 0 {
            volume.last = row;
        }
    }

    pub fn amounts(&self, digest: &Digest) -> Vec<Amount> {
        let mut amounts = Vec::new();
        for (measure, volume) in &self.0 {
            let (name, floor, matter) = match *measure {
                Measure::Programs => ("programs started", 50, 0.6),
                Measure::Reads => ("files read", 500, 0.7),
                Measure::Writes => ("files changed", 50, 0.9),
                Measure::Deletions => ("files deleted", 20, 1.0),
                Measure::Connections => ("connections", 10, 1.0),
                Measure::BytesOut => ("bytes sent", 64 << 10, 1.0),
                Measure::BytesIn => ("bytes received", 8 << 20, 0.5),
                Measure::ToolCalls => ("tool calls", 20, 0.6),
                Measure::Calls(call) => (&*format!("calls of `{}`", digest.text(call)), 2000, 0.4),
            };
            let rate = (!matches!(measure, Measure::Calls(_)))
                .then(|| (format!("{name} in a minute"), volume.peak));
            let both = [(name.to_owned(), volume.total)].into_iter().chain(rate);
            amounts.extend(both.map(|(name, amount)| Amount {
                name,
                amount,
                floor,
                matter,
                last: volume.last,
            }));
        }
        amounts
    }
}
