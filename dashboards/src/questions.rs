//! The tool calls that wait for a person.

use maud::{Markup, html};
use serde::Deserialize;

use crate::Result;
use crate::visit::{Visit, listed};
use crate::widgets::values::{self, block, code, text, time};
use crate::widgets::{panel, row_path};

const SHOWN: usize = 20;

#[derive(Deserialize)]
struct Question {
    session_id: String,
    question_id: String,
    seq: i64,
    ts: i64,
    tool: Option<String>,
    arguments: Option<String>,
    reason: Option<String>,
}

/// Nothing, if none of these live sessions has one.
pub fn waiting(visit: &Visit, live: &[&str]) -> Result<Markup> {
    if live.is_empty() {
        return Ok(html! {});
    }
    let all: Vec<Question> = visit.among(live)?.rows(&format!(
        "select session_id, question_id, seq, cast(ts as bigint) as ts, tool, arguments, reason from questions
        where verdict is null and session_id in ({}) order by ts limit {SHOWN}",
        listed(live.iter().copied())
    ))?;
    let list = html! { div.findings { @for it in &all { (question(visit, it)) } } };
    Ok(html! { @if !all.is_empty() { (panel("Calls that wait for a person", list)) } })
}

fn question(visit: &Visit, it: &Question) -> Markup {
    html! {
        div.finding.question {
            h3 { (code(it.tool.as_deref().unwrap_or_default())) " in " (values::session(&it.session_id, None)) }
            p.muted {
                a href=(row_path(&it.session_id, it.seq)) { "Question " (text(&it.question_id)) } ", " (time(it.ts))
                @if let Some(reason) = &it.reason { ": " (text(reason)) }
            }
            @match &it.arguments {
                Some(arguments) => (block(arguments)),
                None => p.muted { "Its arguments are not kept, or not shown to your token." },
            }
            @if visit.caller().may("approve") { form.actions method="post" action="/do/refuse" {
                (visit.form_fields())
                input type="hidden" name="session" value=(it.session_id);
                input type="hidden" name="question" value=(it.question_id);
                button { "Refuse" }
                button formaction="/do/approve" { "Approve" }
            } }
        }
    }
}
