//! One incident: what happened, what shows it, and what led to it.

use maud::{Markup, html};
use porthole_query::literal;
use porthole_replay::{Event, Recorded};
use porthole_schema::Evidence;
use serde::Deserialize;

use super::{COLUMNS, Incident, keys, leaks, status, triage_bar};
use crate::session::moment;
use crate::sessions::names;
use crate::visit::{Visit, listed};
use crate::widgets::page::Page;
use crate::widgets::table::Table;
use crate::widgets::values::{
    self, clock, code, count, program, session, severity, short_id, text, time, zone,
};
use crate::widgets::{facts, later, panel, panel_with, path, row_path};
use crate::{Problem, Result};

const FINDINGS_SHOWN: usize = 20;

#[derive(Deserialize)]
pub struct Finding {
    pub incident_id: String,
    finding_id: String,
    pub session_id: String,
    seq: i64,
    pub rule: String,
    severity: String,
    title: String,
    summary: String,
    evidence: Vec<Evidence>,
}

/// An incident's worst findings, and the session of the very worst.
pub struct Case {
    pub findings: Vec<Finding>,
    pub session: Recorded,
}

impl Case {
    /// `wanted` is an id or the start of one.
    pub fn open(visit: &Visit, wanted: &str) -> Result<Self> {
        let findings: Vec<Finding> = visit.engine.rows(&format!(
            "select incident_id, finding_id, session_id, seq, rule, severity, title, summary, evidence from findings
            where status = 'active' and starts_with(incident_id, {}) order by incident_id = {0} desc, severity_rank desc, seq limit {FINDINGS_SHOWN}",
            literal(wanted)
        ))?;
        let worst = findings.first().ok_or_else(|| Problem::Missing(format!("there is no incident `{wanted}`; it may have been erased, or its findings may all be suppressed")))?;
        if findings.iter().any(|it| it.incident_id != worst.incident_id) {
            return Err(Problem::Mistake(format!("`{wanted}` begins several incidents' ids")));
        }
        Ok(Self { session: visit.recorded(&worst.session_id)?, findings })
    }

    /// The rows of its session that the findings rest on.
    pub fn seqs(&self) -> Vec<i64> {
        let all = self.findings.iter().flat_map(|it| &it.evidence);
        all.filter(|it| it.session_id == self.session.id.as_str()).map(|it| it.seq).collect()
    }

    /// The same, for `in`.
    pub fn listed_seqs(&self) -> String {
        Vec::from_iter(self.seqs().iter().chain([&0]).map(i64::to_string)).join(", ")
    }
}

fn finding(visit: &Visit, finding: &Finding, events: &[Event], session: &str) -> Markup {
    let event =
        |it: &Evidence| events.iter().find(|event| it.session_id == session && event.seq == it.seq);
    html! {
        li.finding {
            div.spread { h3 { (severity(&finding.severity)) " " a href=(row_path(&finding.session_id, finding.seq)) { (text(&finding.title)) } } (values::rule(&finding.rule)) }
            p { (text(&finding.summary)) }
            ol.evidence { @for row in &finding.evidence { li {
                a href=(row_path(&row.session_id, row.seq)) { "#" (row.seq) }
                @match event(row) {
                    Some(it) => { (clock(it.ts)) span { span.muted { (it.kind) } " " @if let Some(exe) = &it.exe { (program(exe)) " " } (code(it.summary.as_deref().unwrap_or_default())) } }
                    None if row.session_id == session => span.muted.rest { "This row has expired." },
                    None => span.rest { "In session " (values::session(&row.session_id, None)) },
                }
            } } }
            @if let Some(advice) = visit.rule(&finding.rule).and_then(|it| it.false_alarms.as_ref()) { p.muted { "False alarms: " (text(advice)) } }
        }
    }
}

pub fn page(visit: &Visit, wanted: &str) -> Result<Page> {
    let case = Case::open(visit, wanted)?;
    let (worst, id) = (&case.findings[0], literal(&case.findings[0].incident_id));
    let incident: Option<Incident> = visit
        .engine
        .rows(&format!("select {COLUMNS} from incidents where incident_id = {id}"))?
        .pop();
    let incident = incident.ok_or_else(|| Problem::Missing("its findings have gone".into()))?;
    let (events, sessions) = (
        case.session.events(&case.seqs())?,
        Vec::from_iter(incident.sessions.iter().take(8).map(String::as_str)),
    );
    let (names, rule) = (names(visit, &sessions)?, visit.rule(&worst.rule));
    let history = format!(
        "select min(ts) as ts, actor, action, coalesce(detail, 'nobody') as outcome, reason from access_log
        where action in ('triage', 'assign') and target in ({id}, {}) group by date_trunc('second', access_log.ts), 2, 3, 4, 5 order by 1 desc",
        listed(case.findings.iter().map(|it| it.finding_id.as_str()))
    );
    let history = Table::of(&visit.engine, &history, 50)?;
    let last_ts = events
        .iter()
        .filter(|it| worst.evidence.iter().any(|row| row.seq == it.seq))
        .map(|it| it.ts)
        .max()
        .unwrap_or(incident.ts);
    let heading = html! {
        (severity(&incident.severity)) h1 { (text(&incident.title)) } (status(&incident.status))
        div.actions {
            a.button href=(moment(&case.session, last_ts, "events")) { "See it on the timeline" }
            a.button href=(moment(&case.session, last_ts, "terminal")) { "See the terminal" }
        }
    };
    let body = html! {
        p.sentence { (text(&worst.summary)) }
        (facts([
            ("Session", Some(html! { @for id in &sessions { (session(id, names.get(*id).map(String::as_str))) " " } @if incident.sessions.len() > sessions.len() { "and " (incident.sessions.len() - sessions.len()) " more" } })),
            ("Began", Some(time(incident.ts))),
            ("Findings", Some(html! { (count(incident.findings)) })),
            ("Assignee", Some(text(incident.assignee.as_deref().unwrap_or("nobody")))),
            ("Incident", Some(code(&short_id(&incident.incident_id)))),
        ]))
        @if let Some(rule) = rule.filter(|it| it.why.is_some() || it.response.is_some()) {
            div.advice {
                @if let Some(why) = &rule.why { p { strong { "Why it matters. " } (text(why)) } }
                @if let Some(response) = &rule.response { p { strong { "What to do. " } (text(response)) } }
            }
        }
        (leaks::side_by_side(&case)?)
        div.split.wide-first {
            div.stack {
                (panel("Chain of causes", later(&format!("{}/causes", row_path(&worst.session_id, worst.seq)), "Walking back to the causes")))
                (panel("Where else did this happen?", later(&path(&["incidents", &incident.incident_id, "elsewhere"]), "Searching the other sessions")))
            }
            (panel_with("Evidence", html! { span.muted { "Times in " (zone()) } }, html! {
                ul.findings { @for it in &case.findings { (finding(visit, it, &events, case.session.id.as_str())) } }
                @if incident.findings as usize > case.findings.len() { p.muted { "These are its " (FINDINGS_SHOWN) " worst findings." } }
            }))
        }
        @if !history.rows.is_empty() { (panel("History", history.titled("History", None, html! {}))) }
        @if visit.caller().may("triage") {
            form.docked method="post" action="/do/triage" { input type="hidden" name="incident" value=(incident.incident_id); (triage_bar(visit)) (keys(visit, false)) }
        }
    };
    Ok(Page::new(&incident.title, body).headed(heading))
}
