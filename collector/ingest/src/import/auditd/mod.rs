//! auditd's records, raw, enriched or from `ausearch`, gathered into their events.

mod arguments;
mod calls;
mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::Found;
use super::event::{Event, What};
use super::lines::Log;
use super::skipped::Tally;
use super::times::{self, Calendar, DateOrder};
use record::{Head, Record, Stamp};

/// A larger step in serial numbers is a restart, or another run of records.
const LONGEST_HOLE: u32 = 1 << 20;

/// How the journal shows a record: with no stamp, so that its event cannot be put together.
static JOURNAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r" audit(\[[0-9]+\])?: [A-Z_]{3,} ").expect("a valid pattern"));

/// By machine, time and serial number.
#[derive(Default)]
pub struct Records<'a>(BTreeMap<(Option<&'a str>, i64, u32), Vec<Record<'a>>>);

impl<'a> Records<'a> {
    pub fn read(
        &mut self,
        log: &'a Log,
        calendar: &Calendar,
        tally: &mut Tally,
        found: &mut Found,
    ) {
        let heads = || log.lines().map(|line| (line, Head::parse(line)));
        let dates = || {
            heads().filter_map(|(_, head)| {
                if let Stamp::Local { date, .. } = head?.stamp { Some(date) } else { None }
            })
        };
        let mut order = None;
        let mut instant = |stamp| match stamp {
            Stamp::Exact(ns) => Some(ns),
            Stamp::Local { date, time } => {
                let order = *order.get_or_insert_with(|| {
                    found.assumptions.extend(calendar.zone_assumed(&log.name));
                    calendar.order.or_else(|| dates().find_map(times::order_of)).unwrap_or_else(|| {
                        found.assumptions.insert(format!(
                            "{} has dates such as {date}, which can be read two ways; month first was assumed, and `--dates day-first` says otherwise",
                            log.name
                        ));
                        DateOrder::MonthFirst
                    })
                });
                calendar.instant(times::date(date, order)?.and_time(time.parse().ok()?))
            }
        };
        for (line, head) in heads() {
            let Some(Head { node, stamp, serial, record }) = head else {
                match line.text.trim() {
                    text if text == "----" || text.starts_with("time->") => {}
                    text if text.contains("audit_lost=")
                        || (text.contains("audit") && text.contains("callbacks suppressed")) =>
                    {
                        tally.lose(line, "the kernel says there that it dropped records");
                    }
                    text if text.starts_with('{') && text.contains("audit(") => {
                        tally.lose(line, "its JSON is cut short, or no wrapper that is known");
                    }
                    text if text.contains("audit(")
                        || JOURNAL.is_match(text)
                        || text.starts_with("type=")
                        || text.starts_with("node=") =>
                    {
                        tally.lose(line, "it has no whole stamp, `audit(TIME:SERIAL)`");
                    }
                    _ => tally.pass_over(line),
                }
                continue;
            };
            match instant(stamp) {
                None => tally.lose(line, "its time cannot be read"),
                Some(_) if record.is_cut(line.offset + line.text.len() + 1 == log.text.len()) => {
                    tally.lose(line, "it is cut short")
                }
                Some(ts) => {
                    self.0.entry((node, ts, serial)).or_default().push(record);
                    tally.use_entry();
                }
            }
        }
    }

    pub fn into_events(self, events: &mut Vec<Event>) {
        // Each machine's name, last time, and serial numbers.
        let mut hosts = BTreeMap::<Option<&str>, (Option<Arc<str>>, i64, BTreeSet<u32>)>::new();
        for ((node, ts, serial), mut records) in self.0 {
            let (host, last, serials) =
                hosts.entry(node).or_insert_with(|| (node.map(Arc::from), ts, BTreeSet::new()));
            // The daemon numbers its own records.
            if !records[0].kind.starts_with("DAEMON_") {
                serials.insert(serial);
            }
            *last = ts;
            // Overlapping files have some records twice.
            records.sort_by_key(|record| (record.kind, record.body));
            records.dedup_by_key(|record| (record.kind, record.body));
            let (actor, whats) = calls::understand(&records);
            events.extend(whats.into_iter().map(|what| Event {
                host: host.clone(),
                ts,
                order: serial.into(),
                actor: actor.clone(),
                what,
            }));
        }
        for (host, ts, serials) in hosts.into_values() {
            let steps = serials
                .iter()
                .zip(serials.iter().skip(1))
                .map(|(&before, &after)| (before + 1, after - before - 1));
            let holes = Vec::from_iter(steps.filter(|(_, size)| (1..LONGEST_HOLE).contains(size)));
            if let Some((first, _)) = holes.first() {
                let count: u64 = holes.iter().map(|&(_, size)| u64::from(size)).sum();
                let reason = format!(
                    "{count} of auditd's serial numbers are missing, from {first} on: it lost those events, or a search left them out"
                );
                events.push(Event {
                    order: u64::MAX,
                    ..Event::new(
                        host,
                        ts,
                        What::Gap { kind: "unwatched", source: "auditd", reason, lost: None },
                    )
                });
            }
        }
    }
}
