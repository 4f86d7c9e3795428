//! Which session it is, and how it ended.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use porthole_query::{Engine, Error, literal};
use porthole_schema::text::shorten;
use serde::Deserialize;

#[derive(Deserialize)]
struct Session {
    session_id: String,
    name: Option<String>,
    owner: Option<String>,
    host: Option<String>,
    labels: BTreeMap<String, String>,
    command: Option<String>,
    parent_session_id: Option<String>,
    parent_seq: Option<i64>,
    started_at: String,
    ended_at: Option<String>,
    exit_code: Option<i64>,
    complete: bool,
    end_reason: Option<String>,
    kernel: Option<String>,
    runtime: Option<String>,
    witnesses: Option<Vec<String>>,
    home: Option<String>,
}

/// What an earlier session left in a home can steer this one.
fn home(store: &Engine, session: &Session) -> Result<Option<String>, Error> {
    #[derive(Deserialize)]
    struct Earlier {
        session_id: String,
    }
    let Some(home) = &session.home else { return Ok(None) };
    let sql = format!(
        "select session_id from lifecycle where event = 'session_start' and setup['home'] = {} and owner = {} and ts < {}
        order by ts desc limit 1",
        literal(home),
        literal(session.owner.as_deref().unwrap_or_default()),
        literal(&session.started_at)
    );
    let earlier = store.around_damage(|_| {}, |it| it.rows::<Earlier>(&sql))?.pop();
    let earlier = earlier.map(|it| format!(", as session {} left it", it.session_id));
    Ok(Some(format!("  Home     {home}{}", earlier.unwrap_or_default())))
}

/// `own` has only this session of `store`.
pub fn lines(store: &Engine, own: &Engine, expired: &[&str]) -> Result<Vec<String>, Error> {
    let Some(session) = own.rows::<Session>("select * from sessions")?.pop() else {
        return Err(Error::NoSessions);
    };
    let home = home(store, &session)?;
    let time = |text: &str| text.parse::<DateTime<Utc>>().unwrap_or_default();
    let started = time(&session.started_at);
    let length = |end: DateTime<Utc>| {
        let ms = (end - started).num_milliseconds().max(0) as u64;
        humantime::format_duration(Duration::from_millis(if ms < 10_000 {
            ms
        } else {
            ms / 1000 * 1000
        }))
    };
    let record = match (session.complete, expired) {
        (true, []) => "the record is complete",
        (true, _) => "the record was complete",
        (false, _) => "the record is NOT complete",
    };
    let is_imported = session.witnesses.is_some_and(|all| all == ["import"]);
    let outcome = match (session.ended_at.as_deref().map(time), session.exit_code) {
        (None, _) => format!("still running, after {}", length(Utc::now())),
        (Some(end), Some(code)) => format!("exit {code} after {}; {record}", length(end)),
        (Some(end), None) if is_imported => format!("the log covers {}; {record}", length(end)),
        (Some(end), None) if session.end_reason.is_none() => {
            format!("recorded for {}; {record}", length(end))
        }
        (Some(end), None) => format!("unknown after {}; {record}", length(end)),
    };
    let known = |text: Option<String>| text.unwrap_or_else(|| "(lost)".into());
    let labels: Vec<_> =
        session.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let lines = [
        Some(format!(
            "Session {}{}",
            session.session_id,
            session.name.map(|name| format!(" ({name})")).unwrap_or_default()
        )),
        Some(format!("  Command  {}", shorten(&known(session.command), 4 * crate::words::WIDTH))),
        Some(format!(
            "  Started  {}{} by {} {} {}",
            started.format("%F %T UTC"),
            if is_imported { "; imported" } else { "" },
            known(session.owner),
            if is_imported { "from" } else { "on" },
            known(
                session.host.or(is_imported.then(|| "a machine that the log does not name".into()))
            )
        )),
        Some(format!("  Outcome  {outcome}")),
        session.parent_session_id.map(|parent| match session.parent_seq {
            Some(seq) => format!("  Goes on from {parent}, after its row {seq}"),
            None => format!("  Rerun of {parent}"),
        }),
        home,
        (!expired.is_empty()).then(|| format!("  Expired  rows of {}", expired.join(", "))),
        session.kernel.zip(session.runtime).map(|(kernel, runtime)| {
            let system = if kernel.starts_with("gVisor") { "" } else { "Linux " };
            format!("  Ran on   {system}{kernel}, {runtime}")
        }),
        (!labels.is_empty()).then(|| format!("  Labels   {}", labels.join(" "))),
    ];
    Ok(lines.into_iter().flatten().collect())
}
