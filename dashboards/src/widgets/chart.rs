//! Charts, as SVG. Each has its numbers in words too, and none rests on colour.

use maud::{Markup, html};

use super::table::{Table, time_in, value};
use super::values::{formatted, iso, zone};

const SECOND: i64 = 1_000_000_000;
const DAY: i64 = 86_400 * SECOND;
const BARS_LIMIT: usize = 25;

/// A stretch of time, both ends included.
#[derive(Clone, Copy, PartialEq)]
pub struct Stretch {
    pub from: i64,
    pub to: i64,
}

impl Stretch {
    pub fn length(self) -> i64 {
        self.to.saturating_sub(self.from).max(1)
    }

    /// From 0 to 1, if it is inside.
    pub fn share(self, ts: i64) -> f64 {
        ts.saturating_sub(self.from) as f64 / self.length() as f64
    }

    /// Which of `bins` a row's `ts` is in, in SQL. One that is outside is in the nearest.
    pub fn bin_sql(self, bins: usize) -> String {
        let (from, width) = (self.from as f64, self.length() as f64 / bins as f64);
        format!(
            "cast(greatest(0.0, least({}.0, floor((cast(cast(ts as bigint) as double) - {from:e}) / {width:e}))) as bigint)",
            bins - 1
        )
    }

    /// Labels at round times.
    pub fn axis(self) -> Markup {
        let fractions = [1, 2, 5, 10, 20, 50, 100, 200, 500].map(|it| it * 1_000_000);
        let seconds =
            [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200]
                .map(|it| it * SECOND);
        let step = fractions
            .into_iter()
            .chain(seconds)
            .find(|it| self.length() / it < 8)
            .unwrap_or((self.length() / DAY / 8 + 1) * DAY);
        let pattern = match step {
            ..SECOND => "%T%.3f",
            _ if step < 60 * SECOND => "%T",
            _ if self.length() <= DAY => "%R",
            _ if step < DAY => "%m-%d %R",
            _ => "%F",
        };
        let ticks = (self.from.div_euclid(step) + 1..=self.to.div_euclid(step)).map(|it| it * step);
        html! {
            svg.axis aria-hidden="true" { @for ts in ticks.filter(|it| (0.03..0.97).contains(&self.share(*it))) {
                @let x = percent(self.share(ts));
                line x1=(x) x2=(x) y1="0" y2="4" {}
                text x=(x) y="16" data-time=(iso(ts)) data-pattern=(pattern) { (formatted(ts, pattern)) }
            } }
        }
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share.clamp(0.0, 1.0))
}

pub fn bar(share: f64) -> Markup {
    html! { svg.meter aria-hidden="true" { rect width=(percent(share.max(0.005))) height="100%" rx="2" {} } }
}

/// Each value has its start and its width, as shares. The tallest would be `most`.
pub fn columns(values: impl Iterator<Item = (f64, f64, f64)>, most: f64) -> Markup {
    html! {
        svg.columns aria-hidden="true" { @for (start, width, value) in values.filter(|it| it.2 > 0.0) {
            @let height = (value / most).max(0.08);
            rect x=(percent(start)) width=(percent(0.85 * width)) y=(percent(1.0 - height)) height=(percent(height)) { title { (value) } }
        } }
    }
}

/// Of the last column by the first, if those are a number, and a time or a text.
pub fn of(table: &Table) -> Option<Markup> {
    let [first, .., last] = &table.schema.fields()[..] else { return None };
    let is_amount = last.data_type().is_numeric()
        && !["seq", "pid", "errno", "status", "remote_port", "position"]
            .contains(&last.name().as_str());
    if !is_amount
        || first.data_type().is_numeric()
        || table.rows.is_empty()
        || table.schema.index_of("seq").is_ok()
    {
        return None;
    }
    let amount = |row: &[String]| {
        row[row.len() - 1].parse::<f64>().ok().filter(|it| it.is_finite()).unwrap_or(0.0)
    };
    let mut by_time = std::collections::BTreeMap::<i64, f64>::new();
    for row in &table.rows {
        if let Some(ts) = time_in(first, &row[0]) {
            *by_time.entry(ts).or_default() += amount(row);
        }
    }
    let name = super::values::text(last.name());
    let Some((&from, &to)) = by_time.keys().next().zip(by_time.keys().next_back()) else {
        let rows = &table.rows[..table.rows.len().min(BARS_LIMIT)];
        let most = rows.iter().map(|it| amount(it)).fold(f64::MIN_POSITIVE, f64::max);
        return Some(html! {
            figure.chart { figcaption { (name) @if rows.len() < table.rows.len() { ", in the first " (BARS_LIMIT) " rows" } }
                div.bar-chart { @for row in rows { span.label { (value(first, &row[0], None)) } (bar(amount(row) / most)) span.number { (row[row.len() - 1]) } } }
            }
        });
    };
    let gaps = by_time.keys().zip(by_time.keys().skip(1)).map(|(a, b)| b.saturating_sub(*a));
    let step = gaps.min().unwrap_or(60 * SECOND);
    let stretch = Stretch { from, to: to.saturating_add(step) };
    let (width, most) = (
        (step as f64 / stretch.length() as f64).clamp(0.003, 0.1),
        by_time.values().copied().fold(f64::MIN_POSITIVE, f64::max),
    );
    Some(html! {
        figure.chart.over-time {
            figcaption { (name) " over time, in " (zone()) ". The tallest is " ((most * 1e4).round() / 1e4) "." }
            (columns(by_time.iter().map(|(ts, value)| (stretch.share(*ts), width, *value)), most))
            (stretch.axis())
        }
    })
}
