//! The incidents that fit a filter, the worst first.

use maud::html;
use porthole_query::literal;
use porthole_schema::{Severity, now_ns};
use serde::Deserialize;

use super::{COLUMNS, Incident, keys, status, triage_bar};
use crate::sessions::names;
use crate::visit::{Visit, instant, listed};
use crate::widgets::page::Page;
use crate::widgets::values::{bare_time, count, counted, session, severity, short_id, text, zone};
use crate::widgets::{SEVERITIES, empty, input, pager, path, scrolling, select};
use crate::{Problem, Result};

const PAGE: usize = 50;
const STATUSES: [(&str, &str); 5] = [
    ("open", "Open"),
    ("true-positive", "True positive"),
    ("false-positive", "False positive"),
    ("benign", "Benign"),
    ("all", "Any"),
];
const ASSIGNEES: [(&str, &str); 3] = [("anyone", "Anyone"), ("me", "Me"), ("nobody", "Nobody")];
const AGES: [(&str, &str); 5] = [
    ("ever", "Any time"),
    ("1h", "Last hour"),
    ("24h", "Last 24 hours"),
    ("7d", "Last 7 days"),
    ("30d", "Last 30 days"),
];

#[derive(Deserialize)]
struct Listed {
    #[serde(flatten)]
    incident: Incident,
    total: i64,
}

#[derive(Deserialize)]
struct Sentence {
    incident_id: String,
    summary: String,
}

fn conditions(visit: &Visit) -> Result<String> {
    let least: Severity =
        visit.choice("severity", &SEVERITIES)?.parse().map_err(Problem::Mistake)?;
    let has_finding = |condition: String| {
        format!("incident_id in (select incident_id from findings where {condition})")
    };
    let all = [
        Some(format!("severity_rank >= {}", least.rank())),
        Some(visit.choice("status", &STATUSES)?)
            .filter(|it| *it != "all")
            .map(|it| format!("status = '{it}'")),
        match visit.choice("assignee", &ASSIGNEES)? {
            "me" => Some(format!("assignee = {}", literal(&visit.caller().name))),
            "nobody" => Some("assignee is null".into()),
            _ => None,
        },
        humantime::parse_duration(visit.choice("since", &AGES)?)
            .ok()
            .map(|age| format!("ts >= {}", instant(now_ns() - age.as_nanos() as i64))),
        visit.field("session").map(|id| has_finding(format!("session_id = {}", literal(id)))),
        visit.field("q").map(|words| {
            has_finding(format!(
                "contains(lower(concat_ws(' ', incident_id, rule, title, summary)), {})",
                literal(&words.trim().to_lowercase())
            ))
        }),
    ];
    Ok(Vec::from_iter(all.into_iter().flatten()).join(" and "))
}

pub fn queue(visit: &Visit) -> Result<Page> {
    let skipped = visit.parsed::<u32>("skip")?.unwrap_or(0) as usize;
    let rows: Vec<Listed> = visit.engine.rows(&format!(
        "select {COLUMNS}, count(*) over () as total from incidents where {} order by severity_rank desc, ts desc, incident_id limit {PAGE} offset {skipped}",
        conditions(visit)?
    ))?;
    let (total, incidents) =
        (rows.first().map_or(0, |it| it.total), Vec::from_iter(rows.iter().map(|it| &it.incident)));
    let sentences: Vec<Sentence> = visit.engine.rows(&format!(
        "select incident_id, last_value(summary order by severity_rank, seq desc) as summary from findings
        where status = 'active' and incident_id in ({}) group by 1",
        listed(incidents.iter().map(|it| it.incident_id.as_str()))
    ))?;
    let names = names(visit, &Vec::from_iter(incidents.iter().map(|it| it.session_id.as_str())))?;
    let table = html! {
        table.queue {
            thead { tr { th { span.unshown { "Chosen" } } th { "Severity" } th { "What happened" } th { "Session" } th { "Began " (zone()) } th.number { "Findings" } th { "Status" } th { "Assignee" } } }
            tbody { @for (place, it) in incidents.iter().enumerate() { tr data-row {
                td { input type="radio" name="incident" value=(it.incident_id) checked[place == 0] aria-label={ "Incident " (short_id(&it.incident_id)) }; }
                td { (severity(&it.severity)) }
                td.long {
                    a.strong href=(path(&["incidents", &it.incident_id])) { (text(&it.title)) }
                    @for sentence in sentences.iter().filter(|own| own.incident_id == it.incident_id) { p.muted.clamp { (text(&sentence.summary)) } }
                }
                td.name { (session(&it.session_id, names.get(&it.session_id).map(String::as_str))) @if it.sessions.len() > 1 { " +" (it.sessions.len() - 1) } }
                td { (bare_time(it.ts)) }
                td.number { (count(it.findings)) }
                td { (status(&it.status)) }
                td { @match &it.assignee { Some(name) => (text(name)), None => span.muted { "nobody" } } }
            } } }
        }
    };
    let body = html! {
        form.fields action="/incidents" {
            (input("Words in a finding", "q", visit.field("q"), "A rule, a path or a peer"))
            (select("Status", "status", &STATUSES, visit.choice("status", &STATUSES)?))
            (select("Severity", "severity", &SEVERITIES, visit.choice("severity", &SEVERITIES)?))
            (select("Assigned to", "assignee", &ASSIGNEES, visit.choice("assignee", &ASSIGNEES)?))
            (select("Began", "since", &AGES, visit.choice("since", &AGES)?))
            @if let Some(id) = visit.field("session") { label { span { "Session" } input name="session" value=(id) size="16"; } }
            button { "Filter" }
        }
        @if incidents.is_empty() {
            div.panel { (empty("No incident fits", html! { a href="/incidents?status=all" { "Show them all" } ", the decided ones too, or see " a href="/rules" { "what the rules look for" } "." })) }
        } @else {
            form method="post" action="/do/triage" {
                div.panel.flush { (scrolling("Incidents", table)) }
                div.docked { (triage_bar(visit)) (keys(visit, true)) }
            }
        }
        (pager(
            (skipped > 0).then(|| visit.here_with("skip", skipped.saturating_sub(PAGE))),
            (skipped + PAGE < total as usize).then(|| visit.here_with("skip", skipped + PAGE)),
        ))
    };
    Ok(Page::new("Incidents", body)
        .headed(html! { h1 { "Incidents" } span.muted { (counted(total, "fits", "fit")) } }))
}
