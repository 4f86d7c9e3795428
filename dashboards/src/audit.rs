//! Verifying, exporting, holds and the access log.

use maud::{Markup, html};
use porthole_query::literal;
use serde::Deserialize;

use crate::Result;
use crate::orders::EXPORTS;
use crate::sessions::names;
use crate::visit::Visit;
use crate::widgets::page::Page;
use crate::widgets::table::Table;
use crate::widgets::values::{bare_time, code, session, text, time, zone};
use crate::widgets::{empty, input, pager, panel, reason, scrolling, select};

const PAGE: usize = 50;
const HOLDS_SHOWN: usize = 200;
const ENTRIES: [(&str, &str); 3] =
    [("all", "Everything"), ("changes", "Changes and exports"), ("reads", "Views and queries")];
const READS: &str = "action in ('view', 'query', 'command', 'subscribe', 'sign_in')";

#[derive(Deserialize)]
struct Hold {
    target: String,
    ts: i64,
    actor: String,
    reason: String,
}

fn not_yours() -> Markup {
    html! { p.muted { "Your token's limits rule this out. Ask for one without them." } }
}

fn verify(visit: &Visit) -> Result<Markup> {
    if !visit.caller().may("verify") {
        return Ok(not_yours());
    }
    Ok(html! {
        p { "Checks every row against the signed ledger, and says what is proven and what is not. A large store takes minutes." }
        @if let Some(ts) = visit.engine.snapshot().signed_at() { p.muted { "Last signed at " (time(ts)) ". Keep a checkpoint elsewhere, to prove later that the record has only grown." } }
        form.fields method="post" action="/do/verify" {
            (visit.form_fields())
            button.primary { "Verify the store" }
            button formaction="/do/checkpoint" data-download { "Download a checkpoint" }
        }
    })
}

fn export(visit: &Visit) -> Markup {
    if !visit.caller().may("export") {
        return not_yours();
    }
    html! {
        form method="post" action="/do/export" data-download {
            (visit.form_fields())
            div.fields {
                @for (words, name) in [("From (UTC)", "since"), ("Until (UTC)", "until")] { label { span { (words) } input type="datetime-local" name=(name); } }
                (input("Label", "label", None, "Such as team=payments"))
            }
            div.fields {
                (select("Format", "format", &EXPORTS.map(|it| (it.0, it.1))[..4], ""))
                (input("Reason", "reason", None, "Why, for the access log"))
                button.primary { "Export" }
            }
            p.muted { "An empty field leaves that side open. Check a bundle anywhere with " code { "porthole verify FILE" } "." }
        }
    }
}

fn holds(visit: &Visit) -> Result<Markup> {
    let held = Vec::from_iter(
        visit.newest(HOLDS_SHOWN, |it| it.held)?.into_iter().map(|it| it.0.as_str()),
    );
    let reasons: Vec<Hold> = visit.engine.rows("select target, cast(ts as bigint) as ts, actor, reason from actions where action = 'hold' or (action = 'confirm' and detail = 'hold') order by action desc, position desc, seq desc")?;
    let (names, may_release) = (names(visit, &held)?, visit.caller().may("hold release"));
    let table = html! { table {
        thead { tr { th { "Session" } th { "Id" } th { "Since " (zone()) } th { "By" } th { "Reason" } } }
        tbody { @for id in &held { tr {
            td.name { (session(id, names.get(*id).map(String::as_str))) } td { (code(id)) }
            @match reasons.iter().find(|it| it.target == *id) {
                Some(it) => { td { (bare_time(it.ts)) } td { (text(&it.actor)) } td.long { (text(&it.reason)) } }
                None => td.muted colspan="3" { "Not shown to a token that is limited to labels" },
            }
        } } }
    } };
    Ok(html! {
        form.fields method="post" action="/do/hold" {
            (visit.form_fields())
            label { span { "Session" } input name="session" required placeholder="An id or a name"; }
            (reason("A case or a ticket"))
            button { "Hold" }
            @if may_release { button formaction="/do/release" { "Release" } }
        }
        @if held.is_empty() { p.muted { "No session is on hold. One that is cannot be erased, and does not expire." } } @else { (scrolling("Holds", table)) }
        @if held.len() == HOLDS_SHOWN { p { a href="/sessions?state=held" { "All sessions on hold" } } }
    })
}

fn access_log(visit: &Visit) -> Result<Markup> {
    let (entries, skipped) =
        (visit.choice("entries", &ENTRIES)?, visit.parsed::<u32>("skip")?.unwrap_or(0) as usize);
    let which = match entries {
        "changes" => format!("not {READS}"),
        "reads" => READS.into(),
        _ => "true".into(),
    };
    let words = literal(&visit.field("q").unwrap_or_default().trim().to_lowercase());
    let sql = format!(
        "select ts, actor, action, target, detail, reason from access_log
        where {which} and contains(lower(concat_ws(' ', actor, action, target, detail, reason)), {words})
        order by ts desc, seq desc limit {} offset {skipped}",
        PAGE + 1
    );
    let table = Table::of(&visit.engine, &sql, PAGE)?;
    Ok(html! {
        form.fields action="/audit" {
            (input("Words in an entry", "q", visit.field("q"), "A person, an action or a session's id"))
            (select("Show", "entries", &ENTRIES, entries))
            button { "Filter" }
        }
        (table.titled("The access log", None, empty("No entry fits", html! { "Clear the filter. A token that is limited to labels sees only decisions and assignments." })))
        (pager((skipped > 0).then(|| visit.here_with("skip", skipped.saturating_sub(PAGE))), table.has_more.then(|| visit.here_with("skip", skipped + PAGE))))
    })
}

pub fn page(visit: &Visit) -> Result<Page> {
    let body = html! {
        div.split.even { (panel("Verify", verify(visit)?)) (panel("Export a range", export(visit))) }
        (panel("Holds", holds(visit)?))
        (panel("Access log", access_log(visit)?))
    };
    Ok(Page::new("Audit", body))
}
