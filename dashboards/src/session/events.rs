//! A session's rows in order of time, a page at a time.

use maud::{Markup, html};
use porthole_replay::{Event, base_name};

use super::ROWS_SHOWN;
use super::scope::Scope;
use crate::search::Kind;
use crate::widgets::row_path;
use crate::widgets::values::{clock, code, searchable, text, warning, zone};
use crate::{Problem, Result};

const EVERY_ROW: &str = "select seq, cast(ts as bigint) as ts, table_name as kind, process_id, exe, summary from events";
const ROWS: [(&str, &str); 2] = [("notable", "Notable"), ("all", "Every row")];
/// Files are skipped by their times, so a stretch with about this many rows is read first.
const FIRST_READ: i64 = 8000;
const GROWTH: i64 = 8;
/// What led up to the playhead is shown too.
const LEAD: usize = 6;

/// The `count` rows that come just after a time and `seq`, or just before.
fn beside(
    scope: &Scope,
    source: &str,
    (ts, seq): (i64, i64),
    is_ahead: bool,
    count: usize,
) -> Result<Vec<Event>> {
    let rows = scope.session.engine.snapshot().session(scope.id())?.map_or(0, |it| it.last_seq);
    let (start, mut reach) = (
        ts.clamp(scope.whole.from, scope.whole.to),
        (scope.whole.length() / (rows / FIRST_READ + 1)).max(1),
    );
    loop {
        let near = Some(ts).filter(|it| *it > i64::MIN);
        let (since, until, is_all) =
            match (is_ahead, start.saturating_add(reach), start.saturating_sub(reach)) {
                (true, end, _) if end < scope.shown.to => (near, Some(end), false),
                (true, ..) => (near, scope.bounds.1, true),
                (false, _, end) if end > scope.shown.from => (Some(end), near, false),
                (false, ..) => (scope.bounds.0, near, true),
            };
        let (side, order) = if is_ahead { ("", "ts, seq") } else { ("not", "ts desc, seq desc") };
        let events: Vec<Event> = scope.session.between(since, until)?.rows(&format!(
            "select seq, ts, kind, process_id, exe, left(summary, 500) as summary from ({source})
            where {side} (ts > {ts} or (ts = {ts} and seq > {seq})) order by {order} limit {count}"
        ))?;
        if is_all || events.len() == count {
            return Ok(events);
        }
        reach = reach.saturating_mul(GROWTH);
    }
}

/// Paths and peers in it are links.
fn summary(words: &str) -> Markup {
    html! { code { @for word in words.split(' ') {
        @match Kind::of_value("", word) { Some(kind) => (searchable(kind, word)), None => (text(word)) }
        " "
    } } }
}

pub fn tab(scope: &Scope) -> Result<Markup> {
    let chosen = scope.visit.choice("rows", &ROWS)?;
    let source = if chosen == "all" { EVERY_ROW.to_owned() } else { scope.session.notable_sql() };
    let place = |text: &str| {
        text.split_once('_').and_then(|(ts, seq)| ts.parse().ok().zip(seq.parse().ok()))
    };
    let after = scope
        .visit
        .field("after")
        .map(|it| {
            place(it)
                .ok_or_else(|| Problem::Mistake("`after` in the address is no row's place".into()))
        })
        .transpose()?;
    let at =
        scope.at.filter(|it| after.is_none() && (scope.shown.from..=scope.shown.to).contains(it));
    let start = after
        .or(at.map(|it| (it, i64::MAX)))
        .unwrap_or((scope.bounds.0.unwrap_or(i64::MIN + 1), 0));
    // A live session is followed at its end.
    let follows = scope.session.ended_at.is_none()
        && scope.bounds.1.is_none()
        && at.or(after.map(|it| it.0)).is_none();
    let mut events = match (follows, at) {
        (true, _) => beside(scope, &source, (i64::MAX, 0), false, ROWS_SHOWN)?,
        (_, Some(_)) => beside(scope, &source, start, false, LEAD)?.into_iter().rev().collect(),
        _ => Vec::new(),
    };
    let (lead, mut more) = (events.len(), None);
    if !follows {
        let ahead = beside(scope, &source, start, true, ROWS_SHOWN + 1)?;
        more = (ahead.len() > ROWS_SHOWN)
            .then(|| format!("{}_{}", ahead[ROWS_SHOWN - 1].ts, ahead[ROWS_SHOWN - 1].seq));
        events.extend(ahead.into_iter().take(ROWS_SHOWN));
    }
    Ok(html! {
        div.spread.toolbar {
            nav.segments aria-label="Which rows" { @for (value, words) in ROWS {
                a id={ "rows-" (value) } href=(scope.link(&[("rows", value.into())])) data-swap aria-current=[(value == chosen).then_some("true")] { (words) }
            } }
            @if follows { span.muted { "The newest first, as they come." } }
            @if at.or(after.map(|it| it.0)).is_some() { a href=(scope.link(&[("at", String::new())])) data-swap { "List from the start of this stretch" } }
        }
        @if events.is_empty() { (scope.nothing("No such row")) } @else {
            table.events {
                thead { tr { th.number { "Row" } th { "Time " (zone()) } th { "Kind" } th { "Program" } th { "What" } } }
                tbody data-list { @for (place, it) in events.iter().enumerate() { tr.current[!follows && place + 1 == lead] data-row {
                    td.number { a href=(row_path(scope.id(), it.seq)) { "#" (it.seq) } }
                    td { (clock(it.ts)) }
                    td { @match it.kind.to_lowercase().trim_end_matches('s') { kind @ ("finding" | "gap") => (warning(kind)), _ => (it.kind) } }
                    td { @if let Some(exe) = it.exe.as_deref().filter(|it| !it.is_empty()) { a.value href=(Kind::Program.search_for(exe)) { (code(base_name(exe))) } } }
                    td { @let words = it.summary.as_deref().unwrap_or_default(); @match it.kind.as_str() {
                        "exec" | "execs" | "file" | "files" | "net" | "connections" | "dns" | "versions" => (summary(words)),
                        _ => (text(words)),
                    } }
                } } }
            }
        }
        @if let Some(more) = more { p.more { a.button href=(scope.link(&[("after", more)])) data-more { "More rows" } } }
    })
}
