//! What is running, what needs a look, and whether the recorder is well.

use maud::{Markup, html};
use porthole_query::Engine;
use porthole_schema::{Severity, now_ns};
use serde::Deserialize;

use crate::search::Kind;
use crate::sessions::{cards, how_to_record};
use crate::visit::{Visit, instant};
use crate::widgets::chart::{Stretch, bar, columns};
use crate::widgets::page::Page;
use crate::widgets::values::{ago, count, counted, searchable, severity, time, warning, zone};
use crate::widgets::{empty, panel_with, url};
use crate::{Health, Result, questions};

const PERIODS: [(&str, &str); 4] =
    [("24h", "24 hours"), ("1h", "1 hour"), ("7d", "7 days"), ("30d", "30 days")];
const BINS: usize = 48;
const LIVE_TILES: usize = 16;
const RECENT_TILES: usize = 4;
/// Peers are counted over no more than these, so that the page costs the same on any store.
const PEER_SESSIONS: usize = 2000;
const SLOW_COMMIT_MS: i64 = 2000;
const LONG_BACKLOG: i64 = 1000;

pub fn page(visit: &Visit) -> Result<Page> {
    let period = visit.choice("period", &PERIODS)?;
    let length = humantime::parse_duration(period).expect("each period is one").as_nanos() as i64;
    let stretch = Stretch { from: now_ns() - length, to: now_ns() };
    let heading = html! {
        h1 { "Overview" }
        nav.segments aria-label="Period" { @for (value, words) in [1, 0, 2, 3].map(|it| PERIODS[it]) {
            a href=(visit.here_with("period", value)) aria-current=[(value == period).then_some("true")] { (words) }
        } }
    };
    let live = visit.newest(usize::MAX, |it| !it.has_ended())?;
    let body = html! {
        div #view data-refresh="5" {
            @if let Some(recorder) = &visit.request.health { (health(visit, recorder, stretch)?) }
            (questions::waiting(visit, &Vec::from_iter(live.iter().map(|it| it.0.as_str())))?)
            (sessions(visit)?)
            div.split.even { (incidents(visit, stretch)?) (peers(visit, stretch)?) }
        }
    };
    Ok(Page::new("Overview", body).headed(heading))
}

fn stat(name: &str, figure: Markup, note: Markup, is_bad: bool) -> Markup {
    html! { div.stat.bad[is_bad] { dt { (name) @if is_bad { " " (warning("needs a look")) } } dd.figure { (figure) } dd.muted { (note) } } }
}

fn health(visit: &Visit, health: &Health, stretch: Stretch) -> Result<Markup> {
    #[derive(Default, Deserialize)]
    struct Loss {
        gaps: i64,
        events: Option<f64>,
    }
    let lost =
        format!("from gaps where kind = 'lost' and recorded_at >= {}", instant(stretch.from));
    let Loss { gaps, events } = visit
        .engine
        .rows(&format!("select count(*) as gaps, sum(cast(lost as double)) as events {lost}"))?
        .pop()
        .unwrap_or_default();
    let listing = url(
        "/hunt",
        &[(
            "sql",
            "select session_id, seq, ts, source, lost, reason\nfrom gaps\nwhere kind = 'lost'\norder by recorded_at desc",
        )],
    );
    let (signed_at, slowest) = (
        visit.engine.snapshot().signed_at(),
        health.subscribers.iter().max_by_key(|it| it.commits_behind),
    );
    let behind = slowest.map_or(0, |it| it.commits_behind);
    Ok(html! {
        dl.stats aria-label="The recorder's health" {
            (stat("Loss", html! { @if gaps == 0 { "None" } @else { a href=(listing) { (counted(gaps, "gap", "gaps")) } } },
                html! { (counted(events.unwrap_or(0.0) as i64, "event", "events")) " counted as lost in this period" }, gaps > 0))
            (stat("Lag", html! { @if health.waiting_for_disk > 0 { "Disk full" } @else if health.lag_ms > 0 { (count(health.lag_ms)) " ms" } @else { "Idle" } },
                html! { @if health.lag_ms > 0 { "to the last commit; " (counted(health.commits_unjudged, "waits", "wait")) " for the rules" } @else { "this server has recorded no guest yet" } },
                health.waiting_for_disk > 0 || health.lag_ms > SLOW_COMMIT_MS))
            (stat("Last checkpoint", html! { (signed_at.map_or("None yet".into(), ago)) }, html! { @if let Some(ts) = signed_at { (time(ts)) } }, false))
            (stat("Feed backlog", html! { @if slowest.is_some() { (counted(behind, "commit", "commits")) } @else { "No subscriber" } },
                html! { @match slowest {
                    Some(it) => { "for " (crate::widgets::values::text(&it.name)) ", the slowest of " (health.subscribers.len()) }
                    None => "nothing reads the feed now",
                } }, behind > LONG_BACKLOG))
        }
    })
}

fn sessions(visit: &Visit) -> Result<Markup> {
    let all = visit.engine.snapshot().sessions()?.values();
    let live = all.filter(|it| !it.is_erased() && !it.has_ended()).count();
    let chosen = if live > 0 {
        visit.newest(LIVE_TILES, |it| !it.has_ended())?
    } else {
        visit.newest(RECENT_TILES, |_| true)?
    };
    let cards = cards(visit, &Vec::from_iter(chosen.iter().map(|it| it.0.as_str())))?;
    let aside = html! {
        @if live > 0 { a href="/sessions?state=live" { (count(live as i64)) " live" } }
        @else if !cards.is_empty() { span.muted { "None is live." } " " a href="/sessions" { "All sessions" } }
    };
    let body = html! {
        @if cards.is_empty() { (empty("No sessions yet", how_to_record())) }
        @else { ul.tiles { @for card in &cards { (card.tile()) } } }
    };
    Ok(panel_with(if live > 0 { "Live sessions" } else { "Latest sessions" }, aside, body))
}

fn incidents(visit: &Visit, stretch: Stretch) -> Result<Markup> {
    #[derive(Deserialize)]
    struct Bin {
        rank: i64,
        bin: usize,
        incidents: i64,
    }
    let bins: Vec<Bin> = visit.engine.rows(&format!(
        "select rank, {} as bin, count(*) as incidents from (
            select max(severity_rank) as rank, min(ts) as ts from findings where status = 'active' group by incident_id
        ) where ts >= {} group by 1, 2",
        stretch.bin_sql(BINS),
        instant(stretch.from)
    ))?;
    let most = bins.iter().map(|it| it.incidents).max().unwrap_or(1) as f64;
    let body = html! {
        @if bins.is_empty() { (empty("No incident in this period", html! { "Choose a longer one, or " a href="/incidents" { "open the queue" } "." })) }
        @else { div.lanes {
            @for level in Severity::ALL.into_iter().rev() {
                @let own = || bins.iter().filter(|it| it.rank == level.rank());
                (severity(level.name()))
                div class=(level.name()) { (columns(own().map(|it| (it.bin as f64 / BINS as f64, 1.0 / BINS as f64, it.incidents as f64)), most)) }
                span.number { (count(own().map(|it| it.incidents).sum())) }
            }
            (zone()) (stretch.axis())
        } }
    };
    Ok(panel_with(
        "Incidents by severity",
        html! { a href="/incidents" { "Open the queue" } },
        body,
    ))
}

fn peers(visit: &Visit, stretch: Stretch) -> Result<Markup> {
    #[derive(Deserialize)]
    struct Peer {
        peer: String,
        flows: i64,
        sessions: i64,
        denied: i64,
    }
    let start = visit.start_of_last(PEER_SESSIONS)?.filter(|it| it.started_at > stretch.from);
    let position = start.map_or(0, |it| it.first_position);
    let peers: Vec<Peer> = Engine::of(visit.engine.snapshot().since(position))?.rows(&format!(
        "select peer, count(*) as flows, count(distinct session_id) as sessions, count(nullif(denied, false)) as denied from (
            select session_id, coalesce(max(domain), max(remote_ip)) as peer, bool_or(verdict = 'denied') as denied from connections
            where direction = 'out' and remote_ip is not null and remote_port != 53 and position >= {position} and recorded_at >= {}
            group by session_id, flow_id
        ) group by peer order by flows desc, peer limit 8",
        instant(stretch.from)
    ))?;
    let aside = html! { span.muted { "Connections" @if start.is_some() { ", over the last " (count(PEER_SESSIONS as i64)) " sessions" } } };
    let body = html! {
        @if peers.is_empty() { (empty("No connection went out in this period", html! { "Choose a longer one. A guest has no network unless it is given " code { "--allow" } "." })) }
        @else { div.bar-chart { @for peer in &peers {
            span.label { (searchable(Kind::of_peer(&peer.peer), &peer.peer)) @if peer.denied > 0 { " " (warning(&format!("{} denied", count(peer.denied)))) } }
            (bar(peer.flows as f64 / peers[0].flows as f64))
            span.number { (count(peer.flows)) span.muted { " in " (counted(peer.sessions, "session", "sessions")) } }
        } } }
    };
    Ok(panel_with("Top peers", aside, body))
}
