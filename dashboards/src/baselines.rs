//! What is normal for a profile, and how that has drifted.

use maud::{Markup, html};
use porthole_baseline::Baseline;
use serde::Deserialize;

use crate::search::Kind;
use crate::visit::Visit;
use crate::widgets::chart::bar;
use crate::widgets::page::Page;
use crate::widgets::values::{
    bare_time, chip, code, count, counted, searchable, text, time, warning, zone,
};
use crate::widgets::{empty, facts, input, panel, panel_with, scrolling, url};
use crate::{Problem, Result};

const ROWS_SHOWN: usize = 300;

#[derive(Deserialize)]
struct Profile {
    profile: String,
    sessions: i64,
    last: i64,
}

fn thing(words: &str) -> Markup {
    Kind::of_value("", words).map_or_else(|| code(words), |kind| searchable(kind, words))
}

fn profiles(visit: &Visit) -> Result<Page> {
    let profiles: Vec<Profile> = visit.engine.rows(
        "select profile, count(*) as sessions, cast(max(ts) as bigint) as last from lifecycle where profile is not null group by 1 order by 2 desc, 1 limit 1000",
    )?;
    let table = html! { table {
        thead { tr { th { "Profile" } th.number { "Sessions" } th { "Last started " (zone()) } } }
        tbody { @for it in &profiles { tr data-row {
            td.long { a.strong href=(url("/baselines", &[("profile", &it.profile)])) { (text(&it.profile)) } }
            td.number { (count(it.sessions)) } td { (bare_time(it.last)) }
        } } }
    } };
    let advice = html! { "A profile names a kind of work, whose sessions are compared with one another. Give one with " code { "porthole run --profile NAME" } "." };
    Ok(Page::new(
        "Baselines",
        html! { div.panel.flush { @if profiles.is_empty() { (empty("No session has a profile", advice)) } @else { (scrolling("Profiles", table)) } } },
    ))
}

fn drift(earlier: Option<Baseline>, later: &Baseline) -> Markup {
    let Some(earlier) = earlier else {
        return panel(
            "Drift",
            html! { p.muted { "This is its first version. Learn again later, and this shows what has changed." } },
        );
    };
    let changes = earlier.changes_to(later);
    let table = html! { table {
        thead { tr { th { "Change" } th { "Kind" } th { "What" } th.number { "Before" } th.number { "After" } } }
        tbody { @for it in changes.iter().take(ROWS_SHOWN) { tr {
            td { @if it.change == "new" { (warning("new")) } @else { (chip(it.change)) } } td { (it.kind) } td.long { (thing(&it.what)) }
            td.number { (count(it.before as i64)) } td.number { (count(it.after as i64)) }
        } } }
    } };
    let aside = html! { span.muted { (counted(changes.len() as i64, "change", "changes")) " since version " (earlier.version) ", which had " (earlier.sessions) " sessions" } };
    panel_with(
        "Drift",
        aside,
        html! { @if changes.is_empty() { p.muted { "Nothing has moved by more than chance would." } } @else { (scrolling("Drift", table)) } },
    )
}

fn usual(visit: &Visit, baseline: &Baseline) -> Markup {
    let words = visit.field("q").unwrap_or_default().trim();
    let mut all = Vec::from_iter(baseline.usual().filter(|it| {
        [it.kind, it.subject.unwrap_or_default(), it.object].iter().any(|it| it.contains(words))
    }));
    all.sort_by_key(|it| std::cmp::Reverse(it.sessions));
    let table = html! { table {
        thead { tr { th { "Kind" } th { "Program" } th { "What" } th.number { "Sessions" } th { "How usual" } } }
        tbody { @for it in all.iter().take(ROWS_SHOWN) { tr {
            td { (it.kind) } td.name { @if let Some(subject) = it.subject { (code(subject)) } } td.long { (thing(it.object)) }
            td.number { @if let Some(sessions) = it.sessions { (count(sessions.into())) } }
            td { @match (it.median_and_most, it.sessions) {
                (Some([median, most]), _) => { "usually " (count(median as i64)) ", at most " (count(most as i64)) }
                (_, sessions) => (bar(f64::from(sessions.unwrap_or(0)) / f64::from(baseline.sessions.max(1)))),
            } }
        } } }
    } };
    panel(
        "What is normal",
        html! {
            form.fields action="/baselines" {
                input type="hidden" name="profile" value=(baseline.profile); input type="hidden" name="version" value=(baseline.version);
                (input("Kind, program or object", "q", visit.field("q"), "Such as connect")) button { "Filter" }
            }
            @if all.is_empty() { (empty("Nothing that it does fits", html! { "So this would be new for the profile." })) } @else { (scrolling("What is normal", table)) }
            @if all.len() > ROWS_SHOWN { p.muted { "These are the commonest " (ROWS_SHOWN) " of " (count(all.len() as i64)) ". Filter to see others." } }
        },
    )
}

pub fn page(visit: &Visit) -> Result<Page> {
    visit.require("baseline show")?;
    let Some(profile) = visit.field("profile") else { return profiles(visit) };
    let (snapshot, wanted) = (visit.engine.snapshot(), visit.parsed("version")?);
    let heading = html! {
        h1 { "Profile " (text(profile)) }
        div.actions {
            a.button href=(url("/sessions", &[("q", profile)])) { "Its sessions" }
            @if visit.caller().may("baseline learn") { form method="post" action="/do/learn" {
                input type="hidden" name="csrf" value=(visit.caller().csrf); input type="hidden" name="profile" value=(profile);
                input type="hidden" name="back" value=(url("/baselines", &[("profile", profile)]));
                button.primary { "Learn a new version" }
            } }
        }
    };
    let body = match (Baseline::load(snapshot, profile, wanted)?, wanted) {
        (None, Some(version)) => {
            return Err(Problem::Missing(format!(
                "the baseline of `{profile}` has no version {version}"
            )));
        }
        (None, None) => {
            html! { div.panel { (empty("It has no baseline yet", html! { "An analyst can learn one here. It flags nothing until it has " (porthole_baseline::FEWEST_SESSIONS) " sessions." })) } }
        }
        (Some(baseline), _) => {
            let versions = snapshot.baselines(profile)?;
            let before = versions.iter().rfind(|it| it.version < baseline.version);
            let earlier = before
                .map(|it| Baseline::load(snapshot, profile, Some(it.version)))
                .transpose()?
                .flatten();
            html! {
                (facts([
                    ("Version", Some(html! { nav.segments aria-label="Versions" { @for it in versions.iter().rev().take(12).rev() {
                        a href=(visit.here_with("version", it.version)) aria-current=[(it.version == baseline.version).then_some("true")] { (it.version) }
                    } } })),
                    ("Learned", versions.iter().find(|it| it.version == baseline.version).map(|it| time(it.learned_at))),
                    ("From", Some(html! { (counted(baseline.sessions.into(), "session", "sessions")) })),
                    ("Anomaly over", baseline.threshold.map(|it| html! { (format!("{it:.2}")) })),
                    ("Budget for false alarms", Some(html! { ((1e4 * baseline.budget).round() / 100.0) "% of sessions" })),
                ]))
                @if let Some(why) = baseline.silence() { div.advice { p { (text(&why)) } } }
                (drift(earlier, &baseline))
                (usual(visit, &baseline))
            }
        }
    };
    Ok(Page::new(profile, body).headed(heading))
}
