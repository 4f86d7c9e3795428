//! The list of sessions, and a session in brief.

use std::collections::{BTreeMap, HashMap, HashSet};

use maud::{Markup, html};
use porthole_query::literal;
use porthole_schema::{SessionId, Severity, now_ns};
use serde::Deserialize;

use crate::Result;
use crate::visit::{Visit, listed};
use crate::widgets::page::Page;
use crate::widgets::values::{
    self, ago, bare_time, chip, code, count, counted, length, severity, short_id, text, warning,
    zone,
};
use crate::widgets::{empty, input, pager, scrolling, select, url};

const PAGE: usize = 50;
const STATES: [(&str, &str); 3] = [("all", "Any"), ("live", "Live"), ("held", "On hold")];

#[derive(Default)]
pub struct Card {
    pub id: String,
    pub name: Option<String>,
    pub owner: Option<String>,
    pub command: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub started_at: i64,
    pub ended_at: Option<i64>,
    pub is_frozen: bool,
    pub is_held: bool,
    exit_code: Option<i64>,
    is_clean: bool,
    events: i64,
    last_recorded_at: i64,
    /// How many are active, and the worst one's rank.
    findings: Option<(i64, usize)>,
}

#[derive(Deserialize)]
struct Milestone {
    session_id: String,
    ts: i64,
    event: String,
    name: Option<String>,
    owner: Option<String>,
    command: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    exit_code: Option<i64>,
    clean: Option<bool>,
}

#[derive(Deserialize)]
struct Found {
    session_id: String,
    findings: i64,
    worst: usize,
}

#[derive(Deserialize)]
struct Named {
    session_id: String,
    name: Option<String>,
}

pub fn how_to_record() -> Markup {
    html! { "Record one with " code { "porthole run -- COMMAND" } ", or take the tour with " code { "porthole demo" } "." }
}

/// By id.
pub fn names(visit: &Visit, ids: &[&str]) -> Result<HashMap<String, String>> {
    let sql = format!(
        "select session_id, name from lifecycle where seq = 1 and session_id in ({})",
        listed(ids.iter().copied())
    );
    let named: Vec<Named> = visit.among(ids)?.rows(&sql)?;
    Ok(named.into_iter().filter_map(|it| Some((it.session_id, it.name?))).collect())
}

/// In the order given.
pub fn cards(visit: &Visit, ids: &[&str]) -> Result<Vec<Card>> {
    let (engine, among) = (visit.among(ids)?, listed(ids.iter().copied()));
    let milestones: Vec<Milestone> = engine.rows(&format!(
        "select session_id, cast(ts as bigint) as ts, event, name, owner, left(command, 500) as command, labels, exit_code, clean from lifecycle
        where event in ('session_start', 'session_end', 'freeze', 'thaw') and session_id in ({among}) order by seq"
    ))?;
    let found: Vec<Found> = engine.rows(&format!(
        "select session_id, count(*) as findings, max(severity_rank) as worst from findings where status = 'active' and session_id in ({among}) group by 1"
    ))?;
    let sessions = ids.iter().map(|id| visit.engine.snapshot().session(id));
    let sessions = sessions.collect::<std::result::Result<Vec<_>, _>>()?;
    let card = |(id, session): (&&str, Option<porthole_store::Session>)| {
        let session = session?;
        let mut card = Card {
            id: id.to_string(),
            is_held: session.held,
            events: session.last_seq,
            last_recorded_at: session.last_recorded_at,
            findings: found
                .iter()
                .find(|it| it.session_id == *id)
                .map(|it| (it.findings, it.worst)),
            ..Card::default()
        };
        for row in milestones.iter().filter(|it| it.session_id == *id) {
            match row.event.as_str() {
                "session_start" => {
                    (card.name, card.owner, card.command) =
                        (row.name.clone(), row.owner.clone(), row.command.clone());
                    (card.labels, card.started_at) =
                        (row.labels.clone().unwrap_or_default(), row.ts);
                }
                "session_end" => {
                    (card.ended_at, card.exit_code, card.is_clean) =
                        (Some(row.ts), row.exit_code, row.clean == Some(true))
                }
                event => card.is_frozen = event == "freeze",
            }
        }
        Some(card)
    };
    Ok(ids.iter().zip(sessions).filter_map(card).collect())
}

impl Card {
    pub fn link(&self) -> Markup {
        values::session(&self.id, self.name.as_deref())
    }

    pub fn state(&self) -> Markup {
        html! {
            @match (self.ended_at, self.exit_code) {
                (None, _) if self.is_frozen => (warning("frozen")),
                (None, _) => span.chip.live { "live" },
                _ if !self.is_clean => (warning("cut short")),
                (_, Some(code)) => (chip(&format!("exit {code}"))),
                _ => (chip("ended")),
            }
            @if self.is_held { " " (chip("on hold")) }
        }
    }

    pub fn lasted(&self) -> String {
        length(self.ended_at.unwrap_or_else(now_ns).saturating_sub(self.started_at))
    }

    fn findings(&self) -> Markup {
        match self.findings {
            None => html! { span.muted { "no findings" } },
            Some((findings, worst)) => html! {
                a.plain href=(url("/incidents", &[("session", &self.id), ("status", "all")])) {
                    (severity(Severity::ALL[worst.min(4)].name())) " " (counted(findings, "finding", "findings"))
                }
            },
        }
    }

    pub fn tile(&self) -> Markup {
        html! {
            li.tile {
                div.spread { h3 { (self.link()) } span { (self.state()) } }
                p.clip { (code(self.command.as_deref().unwrap_or(&self.id))) }
                p.muted.clip {
                    @if let Some(owner) = &self.owner { (text(owner)) " · " }
                    (self.lasted()) " · " (counted(self.events, "event", "events"))
                }
                div.spread { span { (self.findings()) } span.muted { (ago(self.last_recorded_at)) } }
            }
        }
    }
}

/// Those whose name, owner, profile or command has `words`, or that have it as a label or as the start of their id.
fn matching(visit: &Visit, words: &str) -> Result<HashSet<SessionId>> {
    let lower = literal(&words.to_lowercase());
    let mut conditions = Vec::from_iter(
        ["name", "owner", "profile", "command"].map(|it| format!("contains(lower({it}), {lower})")),
    );
    conditions.push(format!("starts_with(session_id, {lower})"));
    conditions.extend(
        words
            .split_once('=')
            .map(|(key, value)| format!("labels[{}] = {}", literal(key), literal(value))),
    );
    let sql = format!(
        "select session_id, null as name from lifecycle where seq = 1 and ({})",
        conditions.join(" or ")
    );
    Ok(visit.engine.rows::<Named>(&sql)?.iter().map(|it| it.session_id.as_str().into()).collect())
}

pub fn page(visit: &Visit) -> Result<Page> {
    let (words, state) = (visit.field("q").map(str::trim), visit.choice("state", &STATES)?);
    let before = visit.parsed("before")?.unwrap_or(u64::MAX);
    let matching = words.map(|it| matching(visit, it)).transpose()?;
    let mut chosen =
        visit.newest(if matching.is_some() { usize::MAX } else { PAGE + 1 }, |it| {
            it.number < before
                && (state != "live" || !it.has_ended())
                && (state != "held" || it.held)
        })?;
    chosen.retain(|it| matching.as_ref().is_none_or(|all| all.contains(it.0)));
    let older = (chosen.len() > PAGE).then(|| visit.here_with("before", chosen[PAGE - 1].1.number));
    let cards = cards(visit, &Vec::from_iter(chosen.iter().take(PAGE).map(|it| it.0.as_str())))?;
    let table = html! {
        table {
            thead { tr { th { "Session" } th { "Started " (zone()) } th.number { "Lasted" } th { "State" } th { "Findings" } th.number { "Events" } th { "Owner" } th { "Command and labels" } } }
            tbody { @for card in &cards { tr data-row {
                td.long[card.name.as_ref().is_some_and(|it| it.len() > 24)] { (card.link()) @if card.name.is_some() { " " code.muted { (short_id(&card.id)) } } }
                td { (bare_time(card.started_at)) }
                td.number { (card.lasted()) }
                td { (card.state()) }
                td { (card.findings()) }
                td.number { (count(card.events)) }
                td { (text(card.owner.as_deref().unwrap_or_default())) }
                td.long {
                    (code(&porthole_replay::brief(card.command.as_deref().unwrap_or_default(), 80)))
                    @for (key, value) in &card.labels { " " (label(key, value)) }
                }
            } } }
        }
    };
    let body = html! {
        form.fields action="/sessions" {
            (input("Name, owner, command, id or label", "q", words, "Such as demo, or team=payments"))
            (select("State", "state", &STATES, state))
            button { "Filter" }
        }
        div.panel.flush {
            @match (cards.is_empty(), visit.engine.snapshot().sessions()?.is_empty()) {
                (true, true) => (empty("No sessions yet", how_to_record())),
                (true, false) => (empty("No session fits", html! { a href="/sessions" { "Show them all" } "." })),
                _ => (scrolling("Sessions", table)),
            }
        }
        (pager(visit.field("before").map(|_| visit.here_with("before", "")), older))
    };
    Ok(Page::new("Sessions", body))
}

pub fn label(key: &str, value: &str) -> Markup {
    let pair = format!("{key}={value}");
    html! { @if pair.contains("://") { (chip(&pair)) } @else { a.plain href=(url("/sessions", &[("q", &pair)])) { (chip(&pair)) } } }
}
