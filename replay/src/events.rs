//! The rows that are worth a line each: beside a replay, or as they come.

use std::io::Write;
use std::time::Duration;

use porthole_query::{Engine, Narrowing, summary_sql};
use porthole_schema::text::printable;
use porthole_schema::{SessionId, tables};
use porthole_store::Store;
use serde::Deserialize;

use crate::words::{WIDTH, base_name, brief, clock};
use crate::{Error, Focus, Recorded, Result};

/// A condition on `files`.
pub const IS_CHANGE: &str = "errno = 0 and op not in ('chdir', 'chroot') and (op != 'open' or created or access in ('w', 'rw'))
    and not starts_with(coalesce(path, ''), '/dev/')";
const POLL_EVERY: Duration = Duration::from_millis(200);

/// Each table, the word for its rows, and which of them.
const NOTABLE: [(&str, &str, &str); 11] = [
    (
        "lifecycle",
        "session",
        "event not in ('process_start', 'process_end', 'sensor_start', 'resize')",
    ),
    ("execs", "exec", "errno = 0"),
    ("files", "file", IS_CHANGE),
    (
        "connections",
        "net",
        "(witness != 'host' or verdict = 'denied' or process_id is null) and coalesce(socket_path, '') != '/var/run/nscd/socket'",
    ),
    ("dns", "dns", "true"),
    ("messages", "message", "role in ('user', 'assistant')"),
    ("calls", "tool", "true"),
    ("sightings", "seen", "action != 'present'"),
    ("logs", "log", "witness = 'import'"),
    ("gaps", "gap", "true"),
    ("findings", "FINDING", "status = 'active'"),
];
const OUTPUT: (&str, &str, &str) =
    ("io", "output", "direction = 'out' and stream in ('stdout', 'stderr', 'tty')");

#[derive(Clone, Deserialize)]
pub struct Event {
    pub seq: i64,
    pub ts: i64,
    /// Its table, or a word for it.
    pub kind: String,
    pub process_id: Option<String>,
    pub exe: Option<String>,
    pub summary: Option<String>,
}

impl Event {
    pub fn is_finding(&self) -> bool {
        self.kind == "FINDING"
    }

    /// It is safe to print.
    pub fn line(&self) -> String {
        let summary = brief(self.summary.as_deref().unwrap_or_default(), 2 * WIDTH);
        let who =
            self.exe.as_deref().filter(|_| !self.kind.starts_with("exec") && !self.is_finding());
        let who = who.map(|exe| format!("{}: ", brief(base_name(exe), 32))).unwrap_or_default();
        printable(&format!("{} #{} {} {who}{summary}", clock(self.ts), self.seq, self.kind))
            .into_owned()
    }
}

fn union(parts: impl IntoIterator<Item = (&'static str, &'static str, &'static str)>) -> String {
    let select = |(table, kind, condition)| {
        let summary = summary_sql(tables::named(table).expect("they are listed above"));
        format!(
            "select seq, cast(ts as bigint) as ts, '{kind}' as kind, process_id, exe, {summary} as summary from {table} where {condition}"
        )
    };
    Vec::from_iter(parts.into_iter().map(select)).join(" union all ")
}

fn notable_parts(
    is_host_only: bool,
) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    NOTABLE.into_iter().chain(is_host_only.then_some((
        "versions",
        "file",
        "kind not in ('start', 'end')",
    )))
}

/// The first so many in `order`, from one time to another.
pub fn notable(
    session: &Recorded,
    (since, until): (Option<i64>, Option<i64>),
    order: &str,
    limit: usize,
) -> Result<Vec<Event>> {
    let sql = format!("select * from ({}) order by {order} limit {limit}", session.notable_sql());
    Ok(session.between(since, until)?.rows(&sql)?)
}

pub fn findings(engine: &Engine) -> Result<Vec<Event>> {
    let findings = NOTABLE.into_iter().filter(|it| it.0 == "findings");
    Ok(engine.rows(&format!("{} order by ts, seq", union(findings)))?)
}

impl Recorded {
    /// A query that gives the rows which are worth a line each, as [`Event`]s.
    pub fn notable_sql(&self) -> String {
        union(notable_parts(self.is_host_only()))
    }

    /// Any row, with its table as its kind.
    pub fn event(&self, seq: i64) -> Result<Event> {
        let last = self.engine.snapshot().session(self.id.as_str())?.map_or(0, |it| it.last_seq);
        self.events(&[seq])?.pop().ok_or_else(|| {
            Error::Request(match (1..=last).contains(&seq) {
                true => format!("row {seq} of session {} has expired", self.id),
                false => {
                    format!("session {} has no row {seq}; its rows go from 1 to {last}", self.id)
                }
            })
        })
    }

    pub fn events(&self, seqs: &[i64]) -> Result<Vec<Event>> {
        let seqs = Vec::from_iter(seqs.iter().chain([&0]).map(i64::to_string)).join(", ");
        Ok(self.engine.rows(&format!(
            "select seq, cast(ts as bigint) as ts, table_name as kind, process_id, exe, summary from events where seq in ({seqs}) order by ts, seq"
        ))?)
    }
}

/// Writes a line for each event past `seq` as it is committed, until the session has ended.
pub fn follow(
    store: &Store,
    id: &SessionId,
    mut seq: i64,
    focus: &Focus,
    mut out: impl Write,
) -> Result<()> {
    let mut is_host_only = true;
    loop {
        let snapshot = store.snapshot()?;
        let Some(session) = snapshot.session(id.as_str())?.filter(|it| !it.is_erased()) else {
            return Ok(());
        };
        if session.last_seq > seq {
            is_host_only = is_host_only
                && Recorded::open(&Engine::of(snapshot.clone())?, id.clone())?.is_host_only();
            let narrowing = match focus.is_of_processes() {
                true => {
                    focus.narrowing(&Recorded::open(&Engine::of(snapshot.clone())?, id.clone())?)?
                }
                false => {
                    Narrowing { since: focus.since, until: focus.until, ..Narrowing::default() }
                }
            };
            let engine = Engine::of(snapshot.after(id, seq)?)?.only(id.as_str())?;
            let engine = engine.narrowed(Narrowing { after_seq: Some(seq), ..narrowing })?;
            let sql =
                format!("{} order by ts, seq", union(notable_parts(is_host_only).chain([OUTPUT])));
            engine
                .rows::<Event>(&sql)?
                .iter()
                .try_for_each(|event| writeln!(out, "{}", event.line()))?;
            out.flush()?;
            seq = session.last_seq;
        }
        if session.has_ended() {
            return Ok(());
        }
        std::thread::sleep(if store.remote().is_some() { 5 * POLL_EVERY } else { POLL_EVERY });
    }
}
