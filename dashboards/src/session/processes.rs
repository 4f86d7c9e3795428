//! The tree of the processes that were alive in the stretch, each with a bar for its life.

use std::collections::HashSet;

use maud::{Markup, html};
use porthole_query::Narrowing;
use porthole_replay::{base_name, brief};
use serde::Deserialize;

use super::scope::Scope;
use super::{ROWS_SHOWN, zoom_in_for_more};
use crate::Result;
use crate::search::Kind;
use crate::widgets::chart::percent;
use crate::widgets::values::{code, length, warning};

const DEEPEST_INDENT: usize = 16;

#[derive(Deserialize)]
struct Process {
    process_id: String,
    parent_id: Option<String>,
    pid: Option<i64>,
    exe: Option<String>,
    cmdline: Option<String>,
    started_at: Option<i64>,
    ended_at: Option<i64>,
    exit_code: Option<i64>,
    signal: Option<i64>,
}

#[derive(Deserialize)]
struct Id {
    id: String,
}

/// Each after its parent, with its depth.
fn in_tree_order(processes: &[Process]) -> Vec<(usize, &Process)> {
    let ids = HashSet::<_>::from_iter(processes.iter().map(|it| &it.process_id));
    let has_parent = |it: &&Process| it.parent_id.as_ref().is_some_and(|id| ids.contains(id));
    // Those with a parent come last, so that a guest's circle of parents hides none.
    let roots = processes
        .iter()
        .filter(has_parent)
        .rev()
        .chain(processes.iter().filter(|it| !has_parent(it)).rev());
    let (mut waiting, mut ordered, mut seen) =
        (Vec::from_iter(roots.map(|it| (0, it))), Vec::new(), HashSet::new());
    while let Some((depth, process)) = waiting.pop() {
        if seen.insert(&process.process_id) {
            ordered.push((depth, process));
            waiting.extend(
                processes
                    .iter()
                    .rev()
                    .filter(|it| it.parent_id.as_ref() == Some(&process.process_id))
                    .map(|it| (depth + 1, it)),
            );
        }
    }
    ordered
}

/// Without the first word, if that only names the program again.
fn arguments<'a>(cmdline: &'a str, exe: Option<&str>) -> &'a str {
    let (first, rest) = cmdline.split_once(' ').unwrap_or((cmdline, ""));
    if exe.map(base_name) == Some(base_name(first)) { rest } else { cmdline }
}

pub fn tab(scope: &Scope) -> Result<Markup> {
    let (since, until) =
        (scope.bounds.0.unwrap_or(i64::MIN + 1), scope.bounds.1.unwrap_or(i64::MAX));
    let alive: Vec<Id> = scope.session.engine.rows(&format!(
        "select process_id as id from (
            select process_id, cast(ts as bigint) as ts, event = 'process_end' as is_end from lifecycle where event in ('process_start', 'process_end')
            union all select process_id, cast(ts as bigint), false from execs where errno = 0
        ) where process_id is not null group by 1
        having min(ts) <= {until} and coalesce(max(case when is_end then ts end), {since}) >= {since} order by min(ts) limit {}",
        ROWS_SHOWN + 1
    ))?;
    if alive.is_empty() {
        return Ok(scope.nothing("No process"));
    }
    let processes = Some(alive.iter().take(ROWS_SHOWN).map(|it| it.id.clone()).collect());
    let processes: Vec<Process> = scope.session.engine.narrowed(Narrowing { processes, ..Narrowing::default() })?.rows(
        "select process_id, parent_id, pid, exe, left(cmdline, 1000) as cmdline, cast(started_at as bigint) as started_at,
            cast(ended_at as bigint) as ended_at, exit_code, signal
        from processes order by started_at, pid",
    )?;
    Ok(html! {
        table.tree {
            thead { tr { th { "Process" } th.number { "Pid" } th { "End" } th.number { "Lasted" } th { "Alive in this stretch" } } }
            tbody { @for (depth, it) in in_tree_order(&processes) { tr data-row {
                @let start = it.started_at.unwrap_or(scope.whole.from);
                @let (from, to) = (scope.shown.share(start).clamp(0.0, 0.995), scope.shown.share(it.ended_at.unwrap_or(scope.whole.to)).min(1.0));
                td { div.branch {
                    @for _ in 0..depth.min(DEEPEST_INDENT) { i {} }
                    span {
                        span.unshown { "Level " (depth + 1) ": " }
                        @if let Some(exe) = it.exe.as_deref().filter(|it| !it.is_empty()) { a.value.strong href=(Kind::Program.search_for(exe)) { (code(base_name(exe))) } " " }
                        span.muted { @match &it.cmdline { Some(words) => (code(&brief(arguments(words, it.exe.as_deref()), 200))), None if scope.session.is_imported => {}, None => "a fork" } }
                    }
                } }
                td.number { @if let Some(pid) = it.pid { (pid) } }
                td { @match (it.exit_code, it.signal) {
                    (_, Some(signal)) => (warning(&format!("signal {signal}"))),
                    (Some(0), _) => span.muted { "exit 0" },
                    (Some(code), _) => (warning(&format!("exit {code}"))),
                    _ => span.muted { "not seen" },
                } }
                td.number { @if let Some(end) = it.ended_at { (length(end.saturating_sub(start))) } }
                td { a href=(scope.link_around(start, it.ended_at)) data-swap aria-label="Zoom to its life" {
                    svg.meter aria-hidden="true" { rect x=(percent(from)) width=(percent((to - from).max(0.005))) height="100%" rx="2" {} }
                } }
            } } }
        }
        (zoom_in_for_more(alive.len() > ROWS_SHOWN))
    })
}
