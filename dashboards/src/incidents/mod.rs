//! The queue of incidents, and each one's page.

mod detail;
mod elsewhere;
mod leaks;
mod queue;

use maud::{Markup, html};
use serde::Deserialize;

use crate::visit::Visit;
use crate::widgets::values::{chip, warning};
use crate::widgets::{reason, select};
pub use detail::page;
pub use elsewhere::elsewhere;
pub use queue::queue;

const COLUMNS: &str = "incident_id, session_id, severity, title, findings, cast(ts as bigint) as ts, status, assignee, sessions";
/// Each with its key.
const DECISIONS: [(&str, &str, &str); 3] = [
    ("true-positive", "True positive", "t"),
    ("false-positive", "False positive", "f"),
    ("benign", "Benign", "b"),
];

#[derive(Deserialize)]
struct Incident {
    incident_id: String,
    session_id: String,
    severity: String,
    title: String,
    findings: i64,
    ts: i64,
    status: String,
    assignee: Option<String>,
    sessions: Vec<String>,
}

fn status(status: &str) -> Markup {
    if status == "true-positive" { warning(status) } else { chip(status) }
}

/// For a form that goes to `/do/triage`, and has a field `incident`.
fn triage_bar(visit: &Visit) -> Markup {
    html! {
        @if visit.caller().may("triage") {
            (visit.form_fields())
            div.fields.triage {
                (select("Decision", "as", &DECISIONS.map(|it| (it.0, it.1)), ""))
                (reason("What you found, for the record"))
                button.primary { "Decide" }
                span.divider {}
                label { span { "Assignee" } input name="to" data-key="g" data-submit="assign" size="12" autocomplete="off" placeholder="Name"; }
                button #assign formaction="/do/assign" formnovalidate { "Assign" }
                button formaction="/do/take" formnovalidate data-key="a" { "Take" }
                button formaction="/do/unassign" formnovalidate data-key="u" { "Unassign" }
            }
        }
    }
}

fn keys(visit: &Visit, is_queue: bool) -> Markup {
    html! {
        p.keys {
            @if is_queue { span { kbd { "j" } kbd { "k" } " move" } span { kbd { "o" } " open" } }
            @if visit.caller().may("triage") {
                @for (value, words, key) in DECISIONS { span data-key=(key) data-decides=(value) { kbd { (key) } " " (words.to_lowercase()) } }
                span { kbd { "a" } " take" } span { kbd { "g" } " give to" } span { kbd { "u" } " unassign" }
            }
        }
    }
}
