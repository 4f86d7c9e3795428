//! The sessions that have a program, a path, an address, a domain or a fingerprint.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use maud::html;
use porthole_query::{Engine, literal};
use serde::Deserialize;

use crate::Result;
use crate::sessions::names;
use crate::visit::Visit;
use crate::widgets::page::Page;
use crate::widgets::values::{bare_time, code, count, counted, searchable, session, time, zone};
use crate::widgets::{empty, input, row_path, scrolling, select, url};

const SESSIONS_SHOWN: usize = 100;
/// A common value fills the page from the newest sessions alone, and the rest are then not read.
const NEWEST_FIRST: usize = 1000;
const KINDS: [(&str, &str); 6] = [
    ("any", "Anything"),
    ("program", "Program"),
    ("path", "Path"),
    ("address", "Address"),
    ("domain", "Domain"),
    ("fingerprint", "Fingerprint"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Any,
    Program,
    Path,
    Address,
    Domain,
    Fingerprint,
}

/// A table, the column to show, and a condition.
type Source = (&'static str, &'static str, String);

pub struct Search(Vec<Source>);

#[derive(Deserialize)]
pub struct Hit {
    pub session_id: String,
    rows: i64,
    seq: i64,
    ts: i64,
    example: String,
    tables: Vec<String>,
}

pub struct Found {
    pub hits: Vec<Hit>,
    pub has_more: bool,
    /// Rows from before this were not read.
    since: Option<i64>,
}

/// As reports spell a host: defanged, in a URL, or with a port.
fn host_in(text: &str) -> String {
    let text = text.trim().replace("[.]", ".").replace("[:]", ":").to_lowercase();
    let text = text
        .split_once("://")
        .map_or(&*text, |it| it.1.split(['/', '?', '#']).next().unwrap_or_default());
    let text = text.rsplit('@').next().unwrap_or_default();
    let bare = text
        .trim_matches(['[', ']'])
        .parse::<IpAddr>()
        .or(text.parse::<SocketAddr>().map(|it| it.ip()));
    match (bare, text.rsplit_once(':')) {
        (Ok(ip), _) => ip.to_canonical().to_string(),
        (_, Some((host, port))) if port.parse::<u16>().is_ok() => {
            host.trim_end_matches('.').to_owned()
        }
        _ => text.trim_end_matches('.').to_owned(),
    }
}

fn is_address(text: &str) -> bool {
    let host = host_in(text);
    host.parse::<IpAddr>().is_ok() || host.parse::<IpNet>().is_ok()
}

fn is_digest(text: &str) -> bool {
    (8..=64).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_alphanumeric())
}

fn is_domain(text: &str) -> bool {
    let last = text.rsplit_once('.').map_or("", |it| it.1);
    last.len() > 1
        && last.chars().all(char::is_alphabetic)
        && text.chars().all(|it| it.is_alphanumeric() || "-._".contains(it))
}

/// `*` is any text.
fn fits(column: &str, pattern: &str) -> String {
    match pattern.contains('*') {
        true => format!(
            "{column} like {}",
            literal(
                &pattern
                    .replace('\\', r"\\")
                    .replace('%', r"\%")
                    .replace('_', r"\_")
                    .replace('*', "%")
            )
        ),
        false => format!("{column} = {}", literal(pattern)),
    }
}

impl Kind {
    const ALL: [Self; 6] =
        [Self::Any, Self::Program, Self::Path, Self::Address, Self::Domain, Self::Fingerprint];

    pub fn name(self) -> &'static str {
        KINDS[self as usize].0
    }

    pub fn search_for(self, value: &str) -> String {
        url("/search", &[("kind", self.name()), ("q", value)])
    }

    pub fn of_peer(peer: &str) -> Self {
        match peer {
            _ if peer.starts_with('/') => Self::Path,
            _ if is_address(peer) => Self::Address,
            _ => Self::Domain,
        }
    }

    /// By its column's name, or else by its looks.
    pub fn of_value(column: &str, value: &str) -> Option<Self> {
        match column {
            _ if column == "exe" || column.ends_with("_exe") => Some(Self::Program),
            "path" | "new_path" | "script" | "cwd" => Some(Self::Path),
            "domain" => Some(Self::Domain),
            "fingerprint" | "sha256" => Some(Self::Fingerprint),
            "cmdline" | "command" | "summary" | "text" | "detail" | "reason" => None,
            _ if value.contains(char::is_whitespace) => None,
            _ if value.starts_with('/') || is_address(value) || is_domain(&host_in(value)) => {
                Some(Self::Any)
            }
            _ => None,
        }
    }

    /// What it could be, where the searcher does not say.
    fn guesses(text: &str) -> Vec<Self> {
        match text {
            _ if is_address(text)
                || (text.contains('.') && is_address(&text.replace('*', "0"))) =>
            {
                vec![Self::Address]
            }
            _ if text.contains("://") => vec![Self::Domain],
            _ if text.contains('/') => vec![Self::Program, Self::Path],
            _ if text.len() >= 16 && is_digest(text) => {
                vec![Self::Fingerprint, Self::Program, Self::Path]
            }
            _ if is_digest(text) => {
                vec![Self::Program, Self::Path, Self::Domain, Self::Fingerprint]
            }
            _ => vec![Self::Program, Self::Path, Self::Domain],
        }
    }

    fn sources(self, text: &str) -> Vec<Source> {
        // A name alone is a path's last part, and a folder with its slash is all beneath it.
        let start = if text.starts_with(['/', '*', '…']) { "" } else { "*/" };
        let path = format!(
            "{start}{text}{}",
            if text.len() > 1 && text.ends_with('/') { "*" } else { "" }
        );
        let (host, lower) = (host_in(text), literal(&text.trim().to_lowercase()));
        let under =
            |column| format!("({} or {})", fits(column, &host), fits(column, &format!("*.{host}")));
        match self {
            Self::Any => Self::guesses(text.trim())
                .into_iter()
                .flat_map(|it| it.sources(text.trim()))
                .collect(),
            Self::Program => vec![
                ("execs", "exe", fits("exe", &path)),
                ("execs", "script", fits("script", &path)),
                // These have no exec: one that was running already, and one in a log that lacks it.
                ("lifecycle", "exe", format!("reason is not null and {}", fits("exe", &path))),
                ("files", "exe", format!("witness = 'import' and {}", fits("exe", &path))),
                ("connections", "exe", format!("witness = 'import' and {}", fits("exe", &path))),
            ],
            Self::Path => vec![
                ("files", "path", fits("path", &path)),
                ("files", "new_path", fits("new_path", &path)),
                ("execs", "cwd", fits("cwd", &path)),
                ("connections", "socket_path", fits("socket_path", &path)),
            ],
            Self::Address if host.parse::<IpNet>().is_ok() => vec![(
                "connections",
                "remote_ip",
                format!("cidr_match(remote_ip, {})", literal(&host)),
            )],
            Self::Address => vec![
                ("connections", "remote_ip", fits("remote_ip", &host)),
                ("dns", "name", format!("array_has(answers, {})", literal(&host))),
            ],
            Self::Domain => {
                vec![("connections", "domain", under("domain")), ("dns", "name", under("name"))]
            }
            Self::Fingerprint => {
                let of_program = (text.trim().len() == 64)
                    .then(|| ("execs", "exe", format!("sha256 = {lower}")));
                [("sightings", "name", format!("starts_with(fingerprint, {lower})"))]
                    .into_iter()
                    .chain(of_program)
                    .collect()
            }
        }
    }
}

impl Search {
    pub fn new(kind: Kind, value: &str) -> Self {
        // Space around a path may be part of it, or may have been pasted.
        let may_be_padded = value != value.trim() && matches!(kind, Kind::Program | Kind::Path);
        Self(
            [
                kind.sources(value),
                if may_be_padded { kind.sources(value.trim()) } else { Vec::new() },
            ]
            .concat(),
        )
    }

    fn rows_sql(&self, also: &str) -> String {
        let select = |(table, column, condition): &Source| {
            format!(
                "select session_id, seq, ts, position, '{table}' as table_name, {column} as value\nfrom {table} where {condition}{also}"
            )
        };
        Vec::from_iter(self.0.iter().map(select)).join("\nunion all\n")
    }

    pub fn run(&self, visit: &Visit) -> Result<Found> {
        let since = |position: i64| -> Result<Vec<Hit>> {
            let also =
                if position > 0 { format!(" and position >= {position}") } else { String::new() };
            Ok(Engine::of(visit.engine.snapshot().since(position))?.rows(&format!(
                "select session_id, count(*) as rows, min(seq) as seq, cast(min(ts) as bigint) as ts, coalesce(min(value), '') as example,
                    array_distinct([min(table_name), max(table_name)]) as tables
                from ({}) group by session_id order by max(position) desc limit {}",
                self.rows_sql(&also),
                SESSIONS_SHOWN + 1
            ))?)
        };
        let start = visit.start_of_last(NEWEST_FIRST)?;
        let recent = start
            .map(|it| since(it.first_position))
            .transpose()?
            .filter(|it| it.len() > SESSIONS_SHOWN);
        let (start, mut hits) = (recent.as_ref().and(start), recent.map_or_else(|| since(0), Ok)?);
        let has_more = hits.len() > SESSIONS_SHOWN;
        hits.truncate(SESSIONS_SHOWN);
        Ok(Found { hits, has_more, since: start.map(|it| it.started_at) })
    }
}

pub fn page(visit: &Visit) -> Result<Page> {
    let (chosen, words) = (visit.choice("kind", &KINDS)?, visit.field("q"));
    let form = html! {
        form.fields action="/search" {
            (input("A program, path, address, domain or fingerprint", "q", words, "curl, /etc/shadow, *.pem, 10.0.0.0/8, example.org"))
            (select("It is", "kind", &KINDS, chosen))
            button.primary { "Search" }
        }
    };
    let hint = html! { "A name alone is the last part of a path, " code { "*" } " is any text, and a domain covers those under it." };
    let Some(words) = words.filter(|_| !visit.request.is_from_elsewhere) else {
        let title = if words.is_some() {
            "This link came from outside the console, so press Search to run it"
        } else {
            "Search every session, with no SQL"
        };
        return Ok(Page::new("Search", html! { (form) div.panel { (empty(title, hint)) } }));
    };
    let search = Search::new(
        Kind::ALL.into_iter().find(|it| it.name() == chosen).unwrap_or(Kind::Any),
        words,
    );
    (visit.log)("query", &format!("search for {chosen}: {words}"))?;
    let found = search.run(visit)?;
    let names = names(visit, &Vec::from_iter(found.hits.iter().map(|it| it.session_id.as_str())))?;
    let table = html! {
        table {
            thead { tr { th { "Session" } th { "First seen " (zone()) } th.number { "Rows" } th { "In" } th { "For example" } } }
            tbody { @for hit in &found.hits { tr data-row {
                td.name { (session(&hit.session_id, names.get(&hit.session_id).map(String::as_str))) }
                td { a href=(row_path(&hit.session_id, hit.seq)) { (bare_time(hit.ts)) } }
                td.number { (count(hit.rows)) }
                td { (hit.tables.join(", ")) }
                td.long { @match Kind::of_value("", &hit.example) { Some(kind) => (searchable(kind, &hit.example)), None => (code(&hit.example)) } }
            } } }
        }
    };
    let body = html! {
        (form)
        p.spread {
            span {
                @if found.has_more { "The latest " } strong { (counted(found.hits.len() as i64, "session", "sessions")) } " with " (code(words))
                @if let Some(ts) = found.since { span.muted { ", counting rows since " (time(ts)) } }
            }
            a href=(url("/hunt", &[("sql", &(search.rows_sql("") + "\norder by ts desc"))])) { "Every row, as SQL" }
        }
        div.panel.flush { @if found.hits.is_empty() { (empty("No session has it", hint)) } @else { (scrolling("Sessions", table)) } }
    };
    Ok(Page::new("Search", body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_found_however_a_report_spells_it() {
        for text in [
            "Evil.example",
            "evil[.]example",
            "hxxps://u@evil.example:8443/a?b",
            " evil.example. ",
            "evil.example:443",
        ] {
            assert_eq!(host_in(text), "evil.example", "{text}");
        }
        for (text, host) in [
            ("[2001:DB8:0::1]:443", "2001:db8::1"),
            ("::ffff:10.0.0.1", "10.0.0.1"),
            ("10.0.0[.]1:80", "10.0.0.1"),
            ("fd00::/8", "fd00::/8"),
        ] {
            assert_eq!(
                (host_in(text).as_str(), Kind::guesses(text)),
                (host, vec![Kind::Address]),
                "{text}"
            );
        }
    }
}
