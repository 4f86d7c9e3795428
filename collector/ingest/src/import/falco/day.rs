//! The date, for alerts that give only the time of day.

use chrono::{DateTime, Datelike, Days, NaiveDate, NaiveDateTime, NaiveTime};

use super::words::ALERT;
use crate::import::lines::{Line, Log};
use crate::import::{Calendar, Found, times};

const MINUTE_NS: i64 = 60_000_000_000;
/// Every zone is a multiple of this from UTC.
const ZONE_STEP_NS: i64 = 15 * MINUTE_NS;

pub struct Day<'a> {
    log: &'a Log,
    calendar: &'a Calendar,
    last: Option<NaiveDateTime>,
}

fn is_next_day(before: NaiveTime, time: NaiveTime) -> bool {
    (before - time).num_hours() >= 12
}

impl<'a> Day<'a> {
    pub fn new(log: &'a Log, calendar: &'a Calendar) -> Self {
        Self { log, calendar, last: None }
    }

    /// Falco's own messages have a date.
    pub fn see(&mut self, text: &str) {
        let started = NaiveDateTime::parse_and_remainder(text, "%a %b %e %T %Y");
        self.last = started.ok().map(|(time, _)| time).or(self.last);
    }

    pub fn at(
        &mut self,
        time: NaiveTime,
        line: Line,
        prefix: &str,
        found: &mut Found,
    ) -> Option<i64> {
        let seen = line.wrapped_at.or_else(|| prefix.split(' ').take(2).find_map(times::rfc3339));
        // It was seen moments after it was written, which shows the zone.
        if let Some(seen) = seen.filter(|_| self.calendar.zone.is_none()) {
            let apart = (time - DateTime::from_timestamp_nanos(seen).time()).num_nanoseconds()?;
            let late = (apart + MINUTE_NS).rem_euclid(ZONE_STEP_NS) - MINUTE_NS;
            if late < MINUTE_NS {
                return seen.checked_add(late);
            }
        }
        found.assumptions.extend(self.calendar.zone_assumed(&self.log.name));
        let near = seen.map(|ns| self.calendar.local(ns)).or(self.last);
        let date = match near.or_else(|| self.of_syslog(prefix)) {
            Some(near) if is_next_day(near.time(), time) => near.date().succ_opt()?,
            Some(near)
                if is_next_day(time, near.time()) && (seen.is_some() || self.last.is_none()) =>
            {
                near.date().pred_opt()?
            }
            Some(near) => near.date(),
            None => self.first_date(found)?,
        };
        let is_dated = seen.is_some() || self.of_syslog(prefix).is_some();
        self.last = Some(date.and_time(time)).filter(|_| !is_dated);
        self.calendar.instant(date.and_time(time))
    }

    /// Its older form has no year, so it is the last such day before the file changed.
    fn of_syslog(&self, prefix: &str) -> Option<NaiveDateTime> {
        let changed = self.calendar.local(self.log.modified).checked_add_days(Days::new(1))?;
        let prefix = prefix.split_once('>').map_or(prefix, |(_, rest)| rest);
        let in_year = |year| {
            let text = format!("{year} {prefix}");
            Some(NaiveDateTime::parse_and_remainder(&text, "%Y %b %e %T").ok()?.0)
        };
        (0..2).filter_map(|back| in_year(changed.year() - back)).find(|time| *time <= changed)
    }

    /// The last alert was written when the file last changed.
    fn first_date(&self, found: &mut Found) -> Option<NaiveDate> {
        let times = self.log.lines().filter_map(|line| ALERT.captures(line.text)?[2].parse().ok());
        let changed = self.calendar.local(self.log.modified);
        let times = Vec::from_iter(times.chain([changed.time()]));
        let midnights = times.windows(2).filter(|pair| is_next_day(pair[0], pair[1])).count();
        found.assumptions.insert(format!(
            "{} has alerts with no date; the last was assumed to be from {}, when the file last changed",
            self.log.name,
            changed.date()
        ));
        changed.date().checked_sub_days(Days::new(midnights as u64))
    }
}
