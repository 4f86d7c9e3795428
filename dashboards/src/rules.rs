//! Each rule, how often it has fired, and how often that was wrong.

use maud::{Markup, html};
use porthole_query::literal;
use serde::Deserialize;

use crate::visit::Visit;
use crate::widgets::page::Page;
use crate::widgets::table::Table;
use crate::widgets::values::{self, bare_time, block, chip, code, count, severity, text, zone};
use crate::widgets::{chart, empty, facts, input, panel, panel_with, scrolling, url};
use crate::{Problem, Result};

const DECIDED: &str = "findings left join (select finding_id, last_value(decision order by position, seq) as decision from decisions group by 1) using (finding_id)";

#[derive(Default, Deserialize)]
struct Record {
    rule: String,
    title: String,
    severity: String,
    hits: i64,
    sessions: i64,
    true_ones: i64,
    false_ones: i64,
    benign: i64,
    suppressed: i64,
    last: Option<i64>,
}

impl Record {
    /// Of those that somebody has decided.
    fn false_share(&self) -> Markup {
        match self.true_ones + self.false_ones + self.benign {
            0 => html! { (self.false_ones) },
            decided => {
                html! { (count(self.false_ones)) span.muted { " of " (count(decided)) " decided" } }
            }
        }
    }
}

/// The busiest first, and then the rules that have never fired.
fn records(visit: &Visit, condition: &str) -> Result<Vec<Record>> {
    let mut records: Vec<Record> = visit.engine.rows(&format!(
        "select rule, max(title) as title, max(severity) as severity, count(*) as hits, count(distinct session_id) as sessions,
            count(nullif(decision = 'true-positive', false)) as true_ones, count(nullif(decision = 'false-positive', false)) as false_ones,
            count(nullif(decision = 'benign', false)) as benign, count(nullif(status = 'suppressed', false)) as suppressed, cast(max(ts) as bigint) as last
        from {DECIDED} where {condition} group by rule order by hits desc, rule"
    ))?;
    for card in &visit.console.rules {
        let (title, severity) = (card.title.clone(), card.severity.clone());
        match records.iter_mut().find(|it| it.rule == card.id) {
            Some(record) => (record.title, record.severity) = (title, severity),
            None => {
                records.push(Record { rule: card.id.clone(), title, severity, ..Record::default() })
            }
        }
    }
    Ok(records)
}

pub fn list(visit: &Visit) -> Result<Page> {
    let (mut records, words) =
        (records(visit, "true")?, visit.field("q").unwrap_or_default().trim().to_lowercase());
    records.retain(|it| format!("{} {}", it.rule, it.title).to_lowercase().contains(&words));
    let table = html! { table {
        thead { tr {
            th { "Severity" } th { "Rule" }
            @for name in ["Hits", "Sessions", "True", "False alarms", "Benign", "Suppressed"] { th.number { (name) } }
            th { "Last hit " (zone()) }
        } }
        tbody { @for it in &records { tr.silent[it.hits == 0] data-row {
            td { (severity(&it.severity)) }
            td.long { (values::rule(&it.rule)) " " (text(&it.title)) @if visit.rule(&it.rule).is_some_and(|it| it.shadow) { " " (chip("shadow")) } }
            @for figure in [it.hits, it.sessions, it.true_ones] { td.number { (count(figure)) } }
            td.number { (it.false_share()) }
            @for figure in [it.benign, it.suppressed] { td.number { (count(figure)) } }
            td { @match it.last { Some(ts) => (bare_time(ts)), None => "never" } }
        } } }
    } };
    let body = html! {
        form.fields action="/rules" { (input("Id or title", "q", visit.field("q"), "Such as credential")) button { "Filter" } }
        div.panel.flush { @if records.is_empty() { (empty("No rule fits", html! { a href="/rules" { "Show them all" } "." })) } @else { (scrolling("Rules", table)) } }
    };
    Ok(Page::new("Rules", body).headed(html! { h1 { "Rules" } span.muted { (count(visit.console.rules.len() as i64)) " are running" } }))
}

pub fn page(visit: &Visit, id: &str) -> Result<Page> {
    let own = format!("rule = {}", literal(id));
    let record = records(visit, &own)?.into_iter().find(|it| it.rule == id);
    let (record, card) = (
        record.ok_or_else(|| {
            Problem::Missing(format!("no rule is called `{id}`, and no finding has that rule"))
        })?,
        visit.rule(id),
    );
    let by_day = Table::of(
        &visit.engine,
        &format!(
            "select date_trunc('day', ts) as day, count(*) as hits from findings where {own} group by 1 order by 1 desc"
        ),
        90,
    )?;
    let latest = format!(
        "select ts, session_id, seq, summary, coalesce(decision, status) as status, case status when 'active' then incident_id end as incident_id
        from {DECIDED} where {own} order by recorded_at desc limit 25"
    );
    let exceptions = format!(
        "select exception_id as number, scope, status, expires_at, actor, reason from exceptions where {own} order by 1 desc"
    );
    let exceptions = visit
        .caller()
        .may("exception list")
        .then(|| Table::of(&visit.engine, &exceptions, 100))
        .transpose()?;
    let body = html! {
        (facts([
            ("Rule", Some(code(id))),
            ("Hits", Some(html! { (count(record.hits)) })),
            ("Sessions", Some(html! { (count(record.sessions)) })),
            ("True", Some(html! { (count(record.true_ones)) })),
            ("False alarms", Some(record.false_share())),
            ("Benign", Some(html! { (count(record.benign)) })),
            ("Techniques", card.filter(|it| !it.techniques.is_empty()).map(|it| text(&it.techniques.join(", ")))),
        ]))
        @if let Some(card) = card { div.advice {
            @for (name, words) in [("Why it matters. ", &card.why), ("What to do. ", &card.response), ("False alarms. ", &card.false_alarms)] {
                @if let Some(words) = words { p { strong { (name) } (text(words)) } }
            }
        } }
        (panel("Latest findings", html! {
            @if let Some(chart) = chart::of(&by_day).filter(|_| by_day.rows.len() > 1) { (chart) }
            (Table::of(&visit.engine, &latest, 25)?.titled("Latest findings", None, empty("It has never fired", html! { "A back-test shows what it would find in older sessions." })))
        }))
        @if let Some(table) = exceptions.filter(|it| !it.rows.is_empty()) { (panel("Exceptions", table.titled("Exceptions", None, html! {}))) }
        @match card {
            Some(card) => (panel_with("Its file", html! { a href=(url("/hunt/backtest", &[("sql", &card.sql)])) { "Back-test or edit a copy" } }, block(&card.sql))),
            None => p.muted { "No running rule's file has this id: it is one of Porthole's own detectors, or its file has gone." },
        }
    };
    Ok(Page::new(&record.title, body)
        .headed(html! { (severity(&record.severity)) h1 { (text(&record.title)) } }))
}
