//! Each connection, as the guest saw it and as the host did.

use maud::{Markup, html};
use porthole_replay::error_name;
use serde::Deserialize;

use super::scope::Scope;
use super::{ROWS_SHOWN, listing, zoom_in_for_more};
use crate::Result;
use crate::search::Kind;
use crate::visit::listed;
use crate::widgets::values::{bytes, clock, code, program, searchable, text, warning, zone};
use crate::widgets::{row_path, scrolling};

/// One witness's account of a flow.
#[derive(Deserialize)]
struct Account {
    flow_id: String,
    is_host: bool,
    seq: i64,
    ts: i64,
    exe: Option<String>,
    protocol: Option<String>,
    direction: Option<String>,
    domain: Option<String>,
    remote_ip: Option<String>,
    remote_port: Option<i64>,
    socket_path: Option<String>,
    is_denied: Option<bool>,
    reason: Option<String>,
    errno: Option<i64>,
    bytes_out: Option<f64>,
    bytes_in: Option<f64>,
}

#[derive(Deserialize)]
struct Text {
    text: String,
}

impl Account {
    /// Only such a flow passes the host.
    fn leaves_the_guest(&self) -> bool {
        self.remote_ip
            .as_ref()
            .and_then(|it| it.parse::<std::net::IpAddr>().ok())
            .is_some_and(|it| !it.to_canonical().is_loopback())
    }

    fn outcome(&self, session: &str) -> Markup {
        html! {
            a href=(row_path(session, self.seq)) { "#" (self.seq) } " "
            @match (self.is_denied, self.errno.unwrap_or(0)) {
                (Some(true), _) => { (warning("denied")) " " (text(self.reason.as_deref().unwrap_or_default())) }
                (_, 0) if self.bytes_out.is_none() => span.muted { "no count of its bytes" },
                (_, 0) => { (bytes(self.bytes_out.unwrap_or(0.0) as i64)) " out, " (bytes(self.bytes_in.unwrap_or(0.0) as i64)) " in" }
                (_, errno) => (error_name(errno as i32)),
            }
        }
    }
}

fn flows(scope: &Scope) -> Result<Markup> {
    let ids: Vec<Text> = scope.engine.rows(&format!(
        "select flow_id as text from connections where flow_id is not null and coalesce(socket_path, '') != '/var/run/nscd/socket'
        group by 1 order by min(ts), 1 limit {}",
        ROWS_SHOWN + 1
    ))?;
    if ids.is_empty() {
        return Ok(scope.nothing("No connection"));
    }
    let accounts: Vec<Account> = scope.session.engine.rows(&format!(
        "select * from (
            select flow_id, witness = 'host' as is_host, min(seq) as seq, cast(min(ts) as bigint) as ts, max(exe) as exe, max(protocol) as protocol,
                max(direction) as direction, coalesce(max(case op when 'hello' then domain end), max(domain)) as domain, max(remote_ip) as remote_ip,
                max(remote_port) as remote_port, max(socket_path) as socket_path, bool_or(verdict = 'denied') as is_denied, max(reason) as reason, max(errno) as errno
            from connections where flow_id in ({0}) group by 1, 2
        ) left join (
            select flow_id as moved_in, witness = 'host' as by_host, sum(cast(bytes_out as double)) as bytes_out, sum(cast(bytes_in as double)) as bytes_in
            from traffic where flow_id in ({0}) group by 1, 2
        ) on flow_id = moved_in and is_host = by_host order by is_host",
        listed(ids.iter().map(|it| it.text.as_str()))
    ))?;
    let watching: Vec<Text> = scope
        .session
        .engine
        .rows("select distinct witness as text from lifecycle where event = 'sensor_start'")?;
    let row = |id: &Text| {
        let own = Vec::from_iter(accounts.iter().filter(|it| it.flow_id == id.text));
        let first = own.first()?;
        let saw = |witness: &str| match own.iter().find(|it| it.is_host == (witness == "host")) {
            Some(account) => account.outcome(scope.id()),
            None if !watching.iter().any(|it| it.text == witness) => {
                html! { span.muted { "was not watching" } }
            }
            None if !first.leaves_the_guest() => html! { span.muted { "it stayed inside" } },
            None if first.errno.unwrap_or(0) != 0 => html! { span.muted { "nothing" } },
            None => warning("did not see it"),
        };
        Some(html! { tr data-row {
            td { (clock(first.ts)) }
            td.name { @if let Some(exe) = own.iter().find_map(|it| it.exe.as_deref()) { (program(exe)) } }
            td { (text(first.protocol.as_deref().unwrap_or_default())) " " (text(first.direction.as_deref().unwrap_or_default())) }
            td.long {
                @if let Some(domain) = own.iter().rev().find_map(|it| it.domain.as_deref()) { (searchable(Kind::Domain, domain)) " " }
                @if let Some(ip) = &first.remote_ip { (searchable(Kind::Address, ip)) }
                @if let Some(port) = first.remote_port { " " (code(&format!("port {port}"))) }
                @if let Some(path) = &first.socket_path { (searchable(Kind::Path, path)) }
            }
            td { (saw("guest")) }
            td.name { (saw("host")) }
        } })
    };
    let table = html! { table {
        thead { tr { th { "Time " (zone()) } th { "Program" } th { "Kind" } th { "Peer" } th { "The guest saw" } th { "The host saw" } } }
        tbody { @for row in ids.iter().take(ROWS_SHOWN).filter_map(row) { (row) } }
    } };
    Ok(html! { (scrolling("Connections", table)) (zoom_in_for_more(ids.len() > ROWS_SHOWN)) })
}

pub fn tab(scope: &Scope) -> Result<Markup> {
    let others = [
        (
            "Lookups",
            "select seq, ts, type, name as domain, outcome, array_to_string(answers, ' ') as answers, witness from dns order by ts, seq",
        ),
        (
            "HTTP requests",
            "select seq, ts, exe, method, host as domain, path as target, stream from io where part = 'request' order by ts, seq",
        ),
    ];
    Ok(html! {
        (flows(scope)?)
        @for (name, sql) in others { div.padded { h2 { (name) } } (listing(scope, name, sql, html! { p.muted.more { "None." } })?) }
    })
}
