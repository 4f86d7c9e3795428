//! Other tools' logs, as rows. `docs/importing.md` says what becomes of what.

mod auditd;
mod event;
mod falco;
mod json;
mod lines;
mod rows;
mod skipped;
#[cfg(test)]
mod tests;
mod tetragon;
mod times;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use porthole_progress::{self as progress, Total};

use event::{Event, What};
pub use lines::Log;
pub use rows::HostLog;
pub use skipped::Skipped;
pub use times::{Calendar, DateOrder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Auditd,
    Tetragon,
    Falco,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Auditd, Self::Tetragon, Self::Falco];

    pub fn name(self) -> &'static str {
        ["auditd", "tetragon", "falco"][self as usize]
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot import {file}: {why}")]
pub struct Error {
    pub file: String,
    pub why: String,
}

/// Logs of one format, read and put in order.
pub struct Reading {
    /// A session's worth for each machine. The first also has what was skipped.
    pub hosts: Vec<HostLog>,
    pub skipped: Vec<Skipped>,
    /// What had to be assumed, in sentences.
    pub assumptions: BTreeSet<String>,
}

/// What a format's reader fills in.
#[derive(Default)]
struct Found {
    events: Vec<Event>,
    assumptions: BTreeSet<String>,
}

/// An event can begin in one file and end in the next.
pub fn read(format: Format, logs: &[Log], calendar: &Calendar) -> Result<Reading, Error> {
    let (mut found, mut records, mut skipped) =
        (Found::default(), auditd::Records::default(), Vec::new());
    let mut alerted = falco::Alerted::default();
    for log in logs {
        let _stage = progress::stage("parsing", Total::Bytes(log.bytes() as u64));
        let mut tally = skipped::Tally::new(log, format);
        match format {
            Format::Auditd => records.read(log, calendar, &mut tally, &mut found),
            Format::Tetragon => tetragon::read(log, &mut tally, &mut found),
            Format::Falco => falco::read(log, calendar, &mut alerted, &mut tally, &mut found),
        }
        if tally.used == 0 {
            return Err(Error { file: log.name.clone(), why: tally.why_nothing() });
        }
        skipped.extend(tally.finish());
    }
    let Found { mut events, assumptions } = found;
    records.into_events(&mut events);
    events.sort_by_key(|event| (event.ts, event.order));

    let mut by_host = BTreeMap::<Option<Arc<str>>, Vec<Event>>::new();
    let named = BTreeSet::from_iter(events.iter().filter_map(|event| event.host.clone()));
    for event in events {
        let host =
            event.host.clone().or_else(|| named.first().cloned().filter(|_| named.len() == 1));
        by_host.entry(host).or_default().push(event);
    }
    if let Some(first) = by_host.values_mut().next() {
        let ts = first[first.len() - 1].ts;
        let gap = |it: &Skipped| What::Gap {
            kind: it.kind,
            source: "import",
            reason: it.to_string(),
            lost: it.lines,
        };
        first.extend(skipped.iter().map(|it| Event::new(None, ts, gap(it))));
    }
    let hosts = by_host.into_iter().map(|(host, events)| HostLog::new(host, events)).collect();
    Ok(Reading { hosts, skipped, assumptions })
}
