//! The events near a time. A session can have millions, so only a page of them is held.

use crate::events::{self, Event};
use crate::{Recorded, Result};

const BEHIND: usize = 200;
const AHEAD: usize = 2000;
/// Files are skipped by their times, so a short stretch is read first, and a longer one only if that has too few.
const FIRST_REACH_NS: i64 = 2_000_000_000;
const GROWTH: i64 = 16;

pub struct Timeline<'a> {
    session: &'a Recorded,
    page: Vec<Event>,
    /// The times for which the page has enough behind, and the next event ahead.
    covered: std::ops::Range<i64>,
}

impl<'a> Timeline<'a> {
    pub fn new(session: &'a Recorded) -> Self {
        Self { session, page: Vec::new(), covered: 0..0 }
    }

    /// The nearest first. Also gives whether there are no others.
    fn nearest(&self, ts: i64, is_ahead: bool, count: usize) -> Result<(Vec<Event>, bool)> {
        let mut reach = FIRST_REACH_NS;
        loop {
            let (from, to) = (ts.saturating_sub(reach), ts.saturating_add(reach));
            let (since, until, order) = match is_ahead {
                true => (
                    Some(ts.saturating_add(1)),
                    Some(to).filter(|&to| to < self.session.last_time()),
                    "ts, seq",
                ),
                false => (
                    Some(from).filter(|&from| from > self.session.started_at),
                    Some(ts),
                    "ts desc, seq desc",
                ),
            };
            let mut events = events::notable(self.session, (since, until), order, count)?;
            events.retain(|event| since.is_none_or(|since| event.ts >= since));
            let is_all = since.is_none() || until.is_none();
            if is_all || events.len() >= count / 4 {
                let is_all = is_all && events.len() < count;
                return Ok((events, is_all));
            }
            reach = reach.saturating_mul(GROWTH);
        }
    }

    /// The last events by `ts`, the oldest first, and the time of the next.
    pub fn around(&mut self, ts: i64) -> Result<(&[Event], Option<i64>)> {
        if !self.covered.contains(&ts) {
            let (behind, ahead) = std::thread::scope(|scope| {
                let behind = scope.spawn(|| self.nearest(ts, false, BEHIND));
                let ahead = self.nearest(ts, true, AHEAD);
                (behind.join().expect("it does not panic"), ahead)
            });
            let ((behind, is_first), (ahead, is_last)) = (behind?, ahead?);
            let start = if is_first {
                i64::MIN
            } else {
                behind.get(behind.len().saturating_sub(BEHIND / 4)).map_or(ts, |it| it.ts)
            };
            self.covered = start..ahead.last().filter(|_| !is_last).map_or(i64::MAX, |it| it.ts);
            self.page = behind.into_iter().rev().chain(ahead).collect();
        }
        let page = &self.page;
        let (past, future) = page.split_at(page.partition_point(|event| event.ts <= ts));
        Ok((past, future.first().map(|event| event.ts)))
    }
}
