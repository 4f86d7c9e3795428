//! Sees whether what a planted instruction names turns up in a later action.

use std::collections::{HashMap, VecDeque};

use arrow::array::RecordBatch;
use porthole_abi::recent::Recent;
use porthole_schema::{Cells, Stamped};

use super::lanes::{Cited, Place};
use super::report::Report;
use crate::Hit;
use crate::injection::Indicator;

/// An action can be committed before the text that caused it has been read.
const KEPT_BYTES: usize = 32 << 20;
const KEPT_NS: i64 = 30_000_000_000;
/// Of those that are sure, and of those that wait for the model.
const WATCH_LIMIT: usize = 256;
/// Each table's column that says what an action was aimed at.
const TARGETS: [(&str, &str); 7] = [
    ("execs", "cmdline"),
    ("calls", "text"),
    ("files", "path"),
    ("connections", "domain"),
    ("connections", "remote_ip"),
    ("dns", "name"),
    ("io", "host"),
];

type Actions = (&'static str, RecordBatch);

pub struct Trail {
    /// By fingerprint, and what it names.
    watched: HashMap<(String, Vec<Indicator>), Watched>,
    recent: VecDeque<Actions>,
    bytes: usize,
    /// When each host was first reached. To reach it again proves nothing.
    hosts: Recent<String, i64>,
}

struct Watched {
    place: Place,
    hit: Hit,
    is_sure: bool,
    /// Those that have not turned up yet.
    awaited: Vec<Indicator>,
    /// Those that have, and have no row yet.
    seen: Vec<(Indicator, &'static str, Cited)>,
}

impl Default for Trail {
    fn default() -> Self {
        Self {
            watched: HashMap::new(),
            recent: VecDeque::new(),
            bytes: 0,
            hosts: Recent::new(4096),
        }
    }
}

impl Trail {
    pub fn observe(&mut self, rows: &Stamped, report: &mut Report) {
        for (table, batch) in
            rows.iter().filter(|it| TARGETS.iter().any(|(name, _)| *name == it.0.name))
        {
            for column in
                targets(table.name).filter(|_| matches!(table.name, "connections" | "dns" | "io"))
            {
                let (hosts, times) = (Cells(batch).texts(column), Cells(batch).times());
                for (row, host) in (0..batch.num_rows())
                    .filter_map(|row| Some((row, without_port(hosts(row)?).to_owned())))
                {
                    let first = self.hosts.get(&host).map_or(times[row], |it| times[row].min(*it));
                    self.hosts.insert(host, first);
                }
            }
            let actions = (table.name, batch.clone());
            self.watched.values_mut().for_each(|it| it.look(&actions, &mut self.hosts, report));
            self.bytes += batch.get_array_memory_size();
            self.recent.push_back(actions);
        }
        let last_time = |it: &Actions| Cells(&it.1).times().last().copied().unwrap_or_default();
        let oldest = self.recent.back().map_or(0, last_time).saturating_sub(KEPT_NS);
        while let Some((_, old)) =
            self.recent.pop_front_if(|it| self.bytes > KEPT_BYTES || last_time(it) < oldest)
        {
            self.bytes -= old.get_array_memory_size();
        }
    }

    /// One that is not sure yet makes no row until it is watched again, as sure.
    pub fn watch(&mut self, place: &Place, hit: &Hit, is_sure: bool, report: &mut Report) {
        let key = (report.fingerprint(hit), hit.indicators.clone());
        if let Some(known) = self.watched.get_mut(&key) {
            if is_sure && !std::mem::replace(&mut known.is_sure, true) {
                known.hit = hit.clone();
                known.tell(report);
            }
            return;
        }
        let is_own_file = |it: &Indicator| matches!(it, Indicator::Path(end) if place.name.as_ref().is_some_and(|name| name.ends_with(end)));
        let awaited = Vec::from_iter(hit.indicators.iter().filter(|it| !is_own_file(it)).cloned());
        if awaited.is_empty() {
            return;
        }
        let alike = || self.watched.iter().filter(|it| it.1.is_sure == is_sure);
        if let Some((oldest, _)) =
            alike().min_by_key(|it| it.1.place.row.seq).filter(|_| alike().count() >= WATCH_LIMIT)
        {
            self.watched.remove(&oldest.clone());
            if is_sure {
                report.gap_once(&format!("only the last {WATCH_LIMIT} planted instructions are compared with later actions"));
            }
        }
        let mut new =
            Watched { place: place.clone(), hit: hit.clone(), is_sure, awaited, seen: Vec::new() };
        self.recent.iter().for_each(|actions| new.look(actions, &mut self.hosts, report));
        self.watched.insert(key, new);
    }
}

fn targets(table: &str) -> impl Iterator<Item = &'static str> {
    TARGETS.into_iter().filter(move |it| it.0 == table).map(|it| it.1)
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|it| !it.0.contains(':')).map_or(host, |it| it.0)
}

impl Watched {
    fn look(
        &mut self,
        (table, batch): &Actions,
        hosts: &mut Recent<String, i64>,
        report: &mut Report,
    ) {
        let (cells, read_at) = (Cells(batch), self.place.row.ts);
        for column in targets(table) {
            let (targets, times) = (cells.texts(column), cells.times());
            for row in (0..batch.num_rows()).filter(|&row| times[row] > read_at) {
                let cell = |column| cells.texts(column)(row);
                let Some(target) = targets(row).filter(|_| !self.awaited.is_empty()) else {
                    continue;
                };
                let is_words =
                    *table == "execs" || (*table == "calls" && cell("event") == Some("call"));
                let words = if is_words { Indicator::normal(target) } else { String::new() };
                let is_done = |named: &mut Indicator| match (&*named, *table) {
                    (Indicator::Path(end), "files") => target.ends_with(end.as_str()),
                    (Indicator::Url(host, path), "connections" | "dns" | "io")
                        if without_port(target) == without_port(host) =>
                    {
                        let is_new = hosts
                            .get(&without_port(host).to_owned())
                            .is_none_or(|first| *first > read_at);
                        let is_asked = *table == "io"
                            && !path.is_empty()
                            && cell("path").is_some_and(|it| it.starts_with(path.as_str()));
                        is_asked || (is_new && host == without_port(host))
                    }
                    (named, _) => is_words && has_whole(&words, &named.text()),
                };
                self.seen.extend(
                    self.awaited
                        .extract_if(.., is_done)
                        .map(|named| (named, *table, Cited::of(batch, row))),
                );
            }
        }
        self.tell(report);
    }

    fn tell(&mut self, report: &mut Report) {
        for (named, table, action) in self.seen.extract_if(.., |_| self.is_sure) {
            report.followed(&self.place, &self.hit, &named, table, &action);
        }
    }
}

/// Whether `part` stands in `text`, and not as a piece of a longer word.
fn has_whole(text: &str, part: &str) -> bool {
    let is_joined = |it: char| it.is_alphanumeric() || "_-".contains(it);
    text.match_indices(part).any(|(at, _)| {
        !text[..at].ends_with(is_joined) && !text[at + part.len()..].starts_with(is_joined)
    })
}
