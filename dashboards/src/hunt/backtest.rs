//! What the editor's query would have found as a rule. It stores nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use maud::{Markup, html};
use porthole_rules::Sources;

use super::{around_editor, logged_sql};
use crate::visit::Visit;
use crate::widgets::page::Page;
use crate::widgets::values::{bare_time, block, counted, session, text, zone};
use crate::widgets::{empty, panel, row_path, scrolling};
use crate::{Problem, Result};

const HEADER: &str = "-- title: A hunt\n-- severity: medium\n\n";
/// It goes back from the newest session until either is reached.
const SESSIONS_LIMIT: usize = 5000;
const PATIENCE: Duration = Duration::from_secs(10);
const SESSIONS_AT_ONCE: usize = 50;
const FINDINGS_SHOWN: usize = 200;

fn result(visit: &Visit) -> Result<Markup> {
    let sql = logged_sql(visit)?;
    let file = if sql.lines().any(|it| it.trim_start().starts_with("-- title:")) {
        sql
    } else {
        format!("{HEADER}{sql}")
    };
    let pack = Arc::new(
        Sources::read_for(&visit.store, &visit.request.rule_folders)?
            .only("hunt.sql", &file)
            .plan(),
    );
    if let Some(problem) = pack.problems.first() {
        return Err(Problem::Mistake(format!("It cannot be a rule: {}", problem.why)));
    }
    pack.use_baselines_of(&visit.store);
    let (start, sessions) = (Instant::now(), visit.newest(SESSIONS_LIMIT, |_| true)?);
    let (mut scanned, mut total, mut hit, mut findings, mut failures) =
        (0, 0, 0, Vec::new(), BTreeSet::new());
    for some in sessions.chunks(SESSIONS_AT_ONCE).take_while(|_| start.elapsed() < PATIENCE) {
        let engine = Arc::new(visit.among(&Vec::from_iter(some.iter().map(|it| it.0.as_str())))?);
        for (id, _) in some.iter().take_while(|_| start.elapsed() < PATIENCE) {
            let judgement = porthole_rules::scan(&pack, &engine, id)?;
            let own = Vec::from_iter(
                judgement
                    .findings
                    .into_iter()
                    .filter(|it| pack.rules().any(|(rule, _)| rule.id == it.rule().id)),
            );
            (scanned, total, hit) =
                (scanned + 1, total + own.len() as i64, hit + i64::from(!own.is_empty()));
            findings.extend(own.into_iter().take(FINDINGS_SHOWN - findings.len()));
            failures.extend(judgement.failures.into_iter().map(|it| it.reason));
        }
    }
    if let Some(why) = failures.first().filter(|_| total == 0) {
        return Err(Problem::Mistake(format!("As a rule it fails: {why}")));
    }
    let kept =
        visit.engine.snapshot().sessions()?.values().filter(|it| !it.is_erased()).count() as i64;
    let table = html! { table {
        thead { tr { th { "Time " (zone()) } th { "Session" } th { "Summary" } th { "Evidence" } } }
        tbody { @for it in &findings { tr {
            td { (bare_time(it.ts())) } td { (session(it.session.as_str(), None)) } td.long { (text(&it.summary)) }
            td { @for seq in it.evidence().take(4) { a href=(row_path(it.session.as_str(), seq)) { "#" (seq) } " " } }
        } } }
    } };
    let verdict = html! {
        p.sentence {
            "As a rule, it would have raised " strong { (counted(total, "finding", "findings")) } " in " (hit) " of "
            @if scanned < kept { "the newest " } (counted(scanned, "session", "sessions")) "."
        }
        @if scanned < kept { p.muted { "The store has " (counted(kept, "session", "sessions")) ". " code { "porthole rules scan --rules DIR" } " goes through them all." } }
        @for failure in failures.iter().take(5) { p.refusal { (text(failure)) } }
        @if findings.is_empty() { (empty("It would have been silent", html! { "Run it as a query, to see whether it matches any row." })) }
        @else { (scrolling("Findings", table)) }
    };
    let keeping = html! { p { "Nothing was stored. To run it live, give it a title, and save this as a " code { ".sql" } " file in a folder of the server's rules." } (block(&file)) };
    Ok(html! { (panel("Back-test", verdict)) (panel("Its rule file", keeping)) })
}

pub fn backtest(visit: &Visit) -> Result<Page> {
    around_editor(visit, result(visit))
}
