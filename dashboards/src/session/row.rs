//! One row, whole, and the graph of what led to it.

use maud::{Markup, html};
use porthole_query::text_rows;
use porthole_replay::Cause;
use porthole_schema::tables;

use super::scope::moment;
use crate::sessions::names;
use crate::visit::Visit;
use crate::widgets::page::Page;
use crate::widgets::table::{time_in, value};
use crate::widgets::values::{block, clock, code, exact_time, session, text, zone};
use crate::widgets::{empty, later, panel, row_path, scrolling};
use crate::{Problem, Result};

/// Longer text keeps its lines.
const ONE_LINE_BYTES: usize = 300;

fn number(seq: &str) -> Result<i64> {
    seq.parse().map_err(|_| Problem::Missing(format!("`{seq}` is no row's number")))
}

pub fn row(visit: &Visit, id: &str, seq: &str) -> Result<Page> {
    let (recorded, seq) = (visit.recorded(id)?, number(seq)?);
    let event = recorded.event(seq)?;
    let table = tables::named(&event.kind).expect("the view names it");
    let mut cells = Vec::new();
    for batch in
        recorded.engine.query(&format!("select * from {} where seq = {seq}", table.name))?.batches
    {
        cells = text_rows(&batch?)?.next().transpose()?.unwrap_or(cells);
    }
    let (schema, title) = (table.schema(), format!("Row {seq}, in {}", table.name));
    let columns = html! { dl.columns { @for ((column, field), cell) in table.columns().zip(schema.fields()).zip(&cells) {
        @if !cell.is_empty() && !["session_id", "seq"].contains(&column.name) {
            dt title=(column.about) { (column.name) }
            dd { @match time_in(field, cell) {
                Some(ts) => (exact_time(ts)),
                None if cell.len() > ONE_LINE_BYTES || (cell.contains('\n') && table.is_content(column.name)) => (block(cell)),
                None => (value(field, cell, Some(id))),
            } }
        }
    } } };
    let heading = html! {
        h1 { (title) } span { "of " (session(id, names(visit, &[id])?.get(id).map(String::as_str))) }
        div.actions {
            a.button href=(moment(&recorded, event.ts, "events")) { "See it on the timeline" }
            a.button href=(moment(&recorded, event.ts, "terminal")) { "See the terminal" }
        }
    };
    let body = html! {
        p.sentence { (text(event.summary.as_deref().unwrap_or_default())) }
        div.split.wide-first {
            (panel("Chain of causes", later(&format!("{}/causes", row_path(id, seq)), "Walking back to the causes")))
            (panel("Columns", columns))
        }
    };
    Ok(Page::new(&title, body).headed(heading))
}

/// A step, with all that explains it beneath.
fn branch(causes: &[Cause], place: usize, id: &str) -> Markup {
    let cause = &causes[place];
    // An exec's first cause is the process that it began, which is the same row.
    let is_it = |step: usize| {
        step == place || (causes[step].effect == Some(place) && causes[step].seq == cause.seq)
    };
    let own = Vec::from_iter(
        (place + 1..causes.len()).filter(|it| !is_it(*it) && causes[*it].effect.is_some_and(is_it)),
    );
    html! {
        li {
            @if !cause.words.is_empty() { span.edge { (cause.words.trim_end_matches(',')) } }
            a.node href=(row_path(id, cause.seq)) { span.clamp { (code(&cause.text)) } small { "#" (cause.seq) " · " (clock(cause.ts)) } }
            @if !own.is_empty() { ul { @for place in own { (branch(causes, place, id)) } } }
        }
    }
}

pub fn causes(visit: &Visit, id: &str, seq: &str) -> Result<Page> {
    let causes = visit.recorded(id)?.causes(number(seq)?)?;
    let body = match causes.len() {
        1 => empty(
            "No process is known to have caused it",
            html! { "The timeline shows what happened just before." },
        ),
        _ => scrolling(
            "The row, and beneath each step its causes",
            html! { ul.graph { (branch(&causes, 0, id)) } p.muted { small { "Times in " (zone()) } } },
        ),
    };
    Ok(Page::new("Chain of causes", body))
}
