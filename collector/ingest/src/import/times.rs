//! Times that a log gives without a zone, or with a date that can be read two ways.

use arrow::array::timezone::Tz;
use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, TimeZone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    MonthFirst,
    DayFirst,
}

/// What the user has said.
#[derive(Default)]
pub struct Calendar {
    pub zone: Option<Tz>,
    pub order: Option<DateOrder>,
}

pub fn rfc3339(text: &str) -> Option<i64> {
    text.parse::<DateTime<chrono::FixedOffset>>().ok()?.timestamp_nanos_opt()
}

impl Calendar {
    /// In the hour that comes twice, the first. In the hour that is skipped, as if it were not.
    pub(super) fn instant(&self, time: NaiveDateTime) -> Option<i64> {
        let Some(zone) = self.zone else { return time.and_utc().timestamp_nanos_opt() };
        let later =
            || zone.from_local_datetime(&time.checked_add_signed(TimeDelta::hours(1))?).earliest();
        zone.from_local_datetime(&time).earliest().or_else(later)?.timestamp_nanos_opt()
    }

    pub(super) fn local(&self, ns: i64) -> NaiveDateTime {
        let time = DateTime::from_timestamp_nanos(ns);
        self.zone.map_or(time.naive_utc(), |zone| time.with_timezone(&zone).naive_local())
    }

    pub(super) fn zone_assumed(&self, file: &str) -> Option<String> {
        self.zone.is_none().then(|| {
            format!(
                "{file} has times with no zone; UTC was assumed, and `--timezone` says otherwise"
            )
        })
    }
}

/// A date's three numbers, in the order written.
fn numbers(date: &str) -> Option<[u32; 3]> {
    let numbers =
        date.split(|it: char| !it.is_ascii_digit()).filter(|it| !it.is_empty()).map(str::parse);
    numbers.collect::<Result<Vec<_>, _>>().ok()?.try_into().ok()
}

/// The order that a date itself shows.
pub fn order_of(date: &str) -> Option<DateOrder> {
    match numbers(date)? {
        [(1000..), ..] => Some(DateOrder::MonthFirst),
        [(13..), ..] => Some(DateOrder::DayFirst),
        [_, (13..), _] => Some(DateOrder::MonthFirst),
        _ => date.contains('.').then_some(DateOrder::DayFirst),
    }
}

pub fn date(text: &str, order: DateOrder) -> Option<NaiveDate> {
    let (year, month, day) = match (numbers(text)?, order) {
        ([year @ (1000..), month, day], _) => (year, month, day),
        ([month, day, year], DateOrder::MonthFirst) | ([day, month, year], DateOrder::DayFirst) => {
            (year, month, day)
        }
    };
    NaiveDate::from_ymd_opt(
        if year < 100 { year + 2000 } else { year }.try_into().ok()?,
        month,
        day,
    )
}
