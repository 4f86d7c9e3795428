//! The other sessions that have an incident's rules, or the values in its evidence.

use maud::html;
use porthole_query::literal;
use serde::Deserialize;

use super::detail::Case;
use crate::Result;
use crate::search::{Kind, Search};
use crate::visit::{Visit, listed};
use crate::widgets::page::Page;
use crate::widgets::table::Table;
use crate::widgets::values::{counted, searchable, session};

/// Each is a search of the whole store. The rest are links to theirs.
const SEARCHED: usize = 4;
const NAMED: usize = 3;
/// Each table and column, the most telling first.
const MARKS: [(&str, &str, Kind); 6] = [
    ("sightings", "fingerprint", Kind::Fingerprint),
    ("connections", "domain", Kind::Domain),
    ("dns", "name", Kind::Domain),
    ("connections", "remote_ip", Kind::Address),
    ("execs", "exe", Kind::Program),
    ("files", "path", Kind::Path),
];

#[derive(Deserialize)]
struct Mark {
    place: usize,
    value: String,
}

pub fn elsewhere(visit: &Visit, wanted: &str) -> Result<Page> {
    let case = Case::open(visit, wanted)?;
    let (seqs, own) = (case.listed_seqs(), case.session.id.as_str());
    let select = |(place, (table, column, _)): (usize, &(&str, &str, Kind))| {
        format!(
            "select {place} as place, {column} as value from {table} where seq in ({seqs}) and {column} != ''"
        )
    };
    let marks = Vec::from_iter(MARKS.iter().enumerate().map(select)).join(" union all ");
    let marks: Vec<Mark> = case.session.engine.rows(&format!(
        "select min(place) as place, value from ({marks}) group by value order by 1, 2 limit 12"
    ))?;
    let alike = format!(
        "select ts, severity, rule, incident_id, session_id from findings
        where status = 'active' and rule in ({}) and session_id != {} order by severity_rank desc, recorded_at desc limit 8",
        listed(case.findings.iter().map(|it| it.rule.as_str())),
        literal(own)
    );
    let body = html! {
        dl.marks { @for (place, mark) in marks.iter().enumerate() {
            @let kind = MARKS[mark.place].2;
            dt { span.muted { (kind.name()) } " " (searchable(kind, &mark.value)) }
            dd { @if place < SEARCHED {
                @let found = Search::new(kind, &mark.value).run(visit)?;
                @let others = Vec::from_iter(found.hits.iter().filter(|it| it.session_id != own));
                @if others.is_empty() { "No other session has it" } @else {
                    @if found.has_more { "At least " } (counted(others.len() as i64, "other session", "other sessions")) ": "
                    @for hit in others.iter().take(NAMED) { (session(&hit.session_id, None)) " " }
                }
            } @else { a href=(kind.search_for(&mark.value)) { "Search for it" } } }
        } }
        h3 { "The same rules, in other sessions" }
        (Table::of(&visit.engine, &alike, 8)?.titled("Findings of the same rules", None, html! { p.muted { "They have found nothing in any other session." } }))
    };
    Ok(Page::new("Where else did this happen?", body))
}
