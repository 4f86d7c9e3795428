//! What the agent was told and said, and the tools that it called.

use std::collections::HashMap;

use maud::{Markup, html};
use serde::Deserialize;

use super::scope::Scope;
use super::{ROWS_SHOWN, zoom_in_for_more};
use crate::Result;
use crate::visit::listed;
use crate::widgets::row_path;
use crate::widgets::values::{block, chip, clock, code, counted, text, warning, zone};

#[derive(Deserialize)]
struct Turn {
    seq: i64,
    ts: i64,
    ended_at: Option<i64>,
    /// `None` for a tool call.
    role: Option<String>,
    /// A model or a tool.
    name: Option<String>,
    text: Option<String>,
    result: Option<String>,
    call_id: Option<String>,
    is_error: Option<bool>,
    witness: String,
}

#[derive(Deserialize)]
struct Started {
    call_id: String,
    programs: i64,
}

pub fn tab(scope: &Scope) -> Result<Markup> {
    let start = |column: &str| {
        format!("concat(left({column}, 3000), case when length({column}) > 3000 then '…' end)")
    };
    let turns: Vec<Turn> = scope.engine.rows(&format!(
        "select seq, cast(ts as bigint) as ts, null as ended_at, role, model as name, {} as text, null as result, null as call_id, null as is_error, witness
        from messages where role != 'tool' and coalesce(text, '?') != ''
        union all
        select seq, cast(ts as bigint), cast(ended_at as bigint), null, tool, {}, {}, call_id, is_error, witness from tool_calls
        order by ts, seq limit {}",
        start("text"), start("arguments"), start("result"), ROWS_SHOWN + 1
    ))?;
    if turns.is_empty() {
        return Ok(scope.nothing("No prompt or tool call"));
    }
    let started: Vec<Started> = scope.session.engine.rows(&format!(
        "select call_id, count(*) as programs from execs where errno = 0 and call_id in ({}) group by 1",
        listed(turns.iter().filter_map(|it| it.call_id.as_deref()))
    ))?;
    let started = HashMap::<_, _>::from_iter(started.iter().map(|it| (&it.call_id, it.programs)));
    let words = |words: &Option<String>| match words.as_deref().filter(|it| !it.is_empty()) {
        Some(words) => block(words),
        None => {
            html! { p.muted { "Its text is not kept, is outside this stretch, or is not for your token." } }
        }
    };
    Ok(html! {
        ol.turns { @for it in turns.iter().take(ROWS_SHOWN) {
            li.user[it.role.as_deref() == Some("user")].call[it.role.is_none()] {
                div.spread {
                    span {
                        strong { (text(it.role.as_deref().unwrap_or("tool call"))) } " "
                        @if let Some(name) = &it.name { (code(name)) " " }
                        @if it.witness == "agent" { (chip("claimed by the agent")) " " }
                        @if it.is_error == Some(true) { (warning("failed")) }
                    }
                    span.muted { a href=(row_path(scope.id(), it.seq)) { "#" (it.seq) } " " (clock(it.ts)) " " (zone()) }
                }
                (words(&it.text))
                @if it.ended_at.is_some() { details { summary { "Result" } (words(&it.result)) } }
                @if let Some(id) = &it.call_id { p { a href=(scope.link_around(it.ts, it.ended_at)) data-swap { "What happened meanwhile" }
                    span.muted { " · it ran " (counted(started.get(id).copied().unwrap_or(0), "program", "programs")) } } }
            }
        } }
        (zoom_in_for_more(turns.len() > ROWS_SHOWN))
    })
}
