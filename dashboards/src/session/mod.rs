//! One session: a timeline, and beneath it what happened in the stretch that it shows.

mod conversation;
mod events;
mod files;
mod network;
mod processes;
mod row;
mod scope;
mod terminal;
mod timeline;

use maud::{Markup, html};
use serde::Deserialize;

use crate::orders::EXPORTS;
use crate::sessions::{Card, cards, label};
use crate::visit::Visit;
use crate::widgets::page::Page;
use crate::widgets::table::Table;
use crate::widgets::values::{self, code, text, time, warning};
use crate::widgets::{empty, facts, reason, select, url};
use crate::{Problem, Result};
pub use row::{causes, row};
use scope::Scope;
pub use scope::moment;
pub use terminal::{KeptTape, frames};

const TABS: [(&str, &str); 8] = [
    ("events", "Events"),
    ("conversation", "Conversation"),
    ("processes", "Processes"),
    ("terminal", "Terminal"),
    ("files", "Files"),
    ("network", "Network"),
    ("findings", "Findings"),
    ("gaps", "Gaps"),
];
/// Of any one list. A narrower stretch shows the rest.
const ROWS_SHOWN: usize = 200;

#[derive(Default, Deserialize)]
struct About {
    profile: Option<String>,
    parent_session_id: Option<String>,
    home: Option<String>,
    complete: bool,
    witnesses: Option<Vec<String>>,
    kernel: Option<String>,
    end_reason: Option<String>,
}

fn zoom_in_for_more(has_more: bool) -> Markup {
    html! { @if has_more { p.muted.more { "These are the first " (ROWS_SHOWN) ". Zoom in on the timeline to see the rest." } } }
}

/// A query's rows, within the stretch.
fn listing(scope: &Scope, name: &str, sql: &str, otherwise: Markup) -> Result<Markup> {
    let table = Table::of(&scope.engine, &format!("{sql} limit {}", ROWS_SHOWN + 1), ROWS_SHOWN)?;
    Ok(
        html! { (table.titled(name, Some(scope.id()), otherwise)) (zoom_in_for_more(table.has_more)) },
    )
}

fn actions(visit: &Visit, card: &Card) -> Markup {
    let menu = |command: &str, order: &str, name: &str, fields: Markup| {
        html! {
            @if visit.caller().may(command) { details.menu {
                summary.button { (name) }
                form.panel method="post" action={ "/do/" (order) } data-download[order == "export"] {
                    (visit.form_fields()) input type="hidden" name="session" value=(card.id); (fields)
                    button.primary { (name) " this session" }
                }
            } }
        }
    };
    html! {
        div.actions {
            @if card.ended_at.is_none() {
                button #pause type="button" aria-pressed="false" { "Pause updates" }
                @if card.is_frozen { (menu("thaw", "thaw", "Thaw", reason("Why it may go on"))) }
                @else { (menu("freeze", "freeze", "Freeze", reason("Why its processes are to wait"))) }
                (menu("kill", "kill", "Kill", reason("Why. It cannot be undone")))
            }
            @if card.is_held { (menu("hold release", "release", "Release", reason("Why it may be erased again"))) }
            @else { (menu("hold add", "hold", "Hold", reason("Why it must not be erased"))) }
            (menu("export", "export", "Export", select("Format", "format", &EXPORTS.map(|it| (it.0, it.1)), "")))
        }
    }
}

pub fn page(visit: &Visit, id: &str) -> Result<Page> {
    let (scope, tab) = (&Scope::open(visit, id)?, visit.choice("tab", &TABS)?);
    let card = cards(visit, &[id])?
        .pop()
        .ok_or_else(|| Problem::Missing(format!("there is no session {id}")))?;
    let about = "select profile, parent_session_id, home, complete, witnesses, kernel, end_reason from sessions";
    let about: About = scope.session.engine.rows(about)?.pop().unwrap_or_default();
    let shown = match tab {
        "events" => events::tab(scope),
        "conversation" => conversation::tab(scope),
        "processes" => processes::tab(scope),
        "terminal" => terminal::tab(scope),
        "files" => files::tab(scope),
        "network" => network::tab(scope),
        "findings" => listing(
            scope,
            "Findings",
            "select seq, ts, severity, rule, summary, status, case status when 'active' then incident_id end as incident_id from findings order by ts, seq",
            scope.nothing("No finding"),
        ),
        _ => listing(
            scope,
            "Gaps",
            "select seq, ts, until, kind, source, lost, reason from gaps order by ts, seq",
            scope.nothing("No gap"),
        ),
    };
    // The timeline is of use even if what is beneath it cannot be shown.
    let shown =
        shown.unwrap_or_else(|problem| empty("This cannot be shown", text(&problem.to_string())));
    let name = card.name.as_deref().unwrap_or(id);
    let body = html! {
        div #view data-refresh=[card.ended_at.is_none().then_some(2)] {
            (facts([
                ("Command", card.command.as_deref().map(|it| code(&porthole_replay::brief(it, 100)))),
                ("Started", Some(time(card.started_at))),
                ("Lasted", Some(html! { (card.lasted()) })),
                ("Owner", card.owner.as_deref().map(text)),
                ("Witnesses", about.witnesses.map(|it| text(&it.join(", ")))),
                ("Record", card.ended_at.map(|_| if about.complete { html! { "complete" } } else { warning(about.end_reason.as_deref().unwrap_or("rows were lost")) })),
                ("Kernel", about.kernel.as_deref().map(text)),
                ("Profile", about.profile.map(|it| html! { a href=(url("/baselines", &[("profile", &it)])) { (text(&it)) } })),
                ("Goes on from", about.parent_session_id.map(|it| values::session(&it, None))),
                ("Home", about.home.as_deref().map(text)),
                ("Labels", (!card.labels.is_empty()).then(|| html! { @for (key, value) in &card.labels { (label(key, value)) " " } })),
            ]))
            @if card.ended_at.is_none() { (crate::questions::waiting(visit, &[id])?) }
            (timeline::draw(scope)?)
            div.panel.flush {
                nav.tabs aria-label="Views of the session" { @for (value, words) in TABS {
                    a id={ "tab-" (value) } href=(scope.link(&[("tab", value.into())])) data-swap aria-current=[(value == tab).then_some("page")] { (words) }
                } }
                div.tab { (shown) }
            }
        }
    };
    Ok(Page::new(name, body).headed(
        html! { h1 { (text(name)) } (card.state()) code.muted { (id) } (actions(visit, &card)) },
    ))
}
