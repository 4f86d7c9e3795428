//! Gives a baseline the rows of stored sessions.

use std::ops::Range;

use porthole_baseline::{Baseline, Change, Digest, TABLES};
use porthole_query::{Engine, Filter, literal};
use porthole_schema::SessionId;
use serde::Deserialize;

use crate::Error;

/// The sessions of a profile.
#[derive(Default)]
pub struct History {
    /// The oldest first.
    pub usable: Vec<SessionId>,
    /// With an open finding that is high or worse, or with any that was decided to be true.
    pub suspect: usize,
    pub running: usize,
}

impl History {
    /// It has at most the `limit` newest that are usable.
    pub fn of(
        engine: &Engine,
        profile: &str,
        filter: &Filter,
        limit: usize,
    ) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Candidate {
            session_id: String,
            is_suspect: bool,
        }

        let sql = format!(
            "select own.session_id, suspects.session_id is not null as is_suspect
            from ({}) as own left join (
                select distinct session_id from ({}) where decision = 'true-positive' or (decision is null and severity_rank >= 3)
            ) as suspects on own.session_id = suspects.session_id
            where profile = {} order by started_at",
            filter.sessions("session_id, profile, started_at"),
            Filter::default().findings("session_id, decision, severity_rank", false),
            literal(profile)
        );
        let mut history = Self::default();
        for Candidate { session_id, is_suspect } in engine.rows(&sql)? {
            match engine.snapshot().session(&session_id)? {
                _ if is_suspect => history.suspect += 1,
                Some(session) if session.has_ended() => {
                    history.usable.push(session_id.as_str().into())
                }
                _ => history.running += 1,
            }
        }
        history.usable.drain(..history.usable.len().saturating_sub(limit));
        Ok(history)
    }

    pub fn learn(&self, engine: &Engine, profile: &str, budget: f64) -> Result<Baseline, Error> {
        Ok(Baseline::learn(profile, digest(engine, &self.usable, None)?, budget))
    }
}

fn digest(
    engine: &Engine,
    sessions: &[SessionId],
    times: Option<Range<i64>>,
) -> Result<Digest, Error> {
    let mut digest = Digest::of(sessions.iter().map(SessionId::as_str), times);
    let (listed, serial) = (
        Vec::from_iter(sessions.iter().map(|it| literal(it.as_str()))).join(", "),
        engine.serial()?,
    );
    for (table, columns) in TABLES.into_iter().filter(|_| !sessions.is_empty()) {
        let sql = format!(
            "select session_id, seq, ts, process_id, {columns} from {table} where session_id in ({listed})"
        );
        for batch in if table == "syscalls" { &serial } else { engine }.query(&sql)?.batches {
            digest.read(table, &batch?);
        }
    }
    Ok(digest)
}

/// What differs between the first half of a session's time and the second.
pub fn drift_within(engine: &Engine, session: &SessionId) -> Result<Vec<Change>, Error> {
    #[derive(Deserialize)]
    struct Span {
        first: Option<i64>,
        last: Option<i64>,
    }

    let sql = "select min(arrow_cast(ts, 'Int64')) as first, max(arrow_cast(ts, 'Int64')) as last from lifecycle where process_id is not null";
    let span = engine.only(session.as_str())?.rows::<Span>(sql)?.pop();
    let last_row = "select min(arrow_cast(ts, 'Int64')) as first, max(arrow_cast(ts, 'Int64')) as last from syscall_counts";
    let latest =
        engine.only(session.as_str())?.rows::<Span>(last_row)?.pop().and_then(|it| it.last);
    let middle = span.and_then(|it| Some(it.first?.midpoint(it.last.max(latest)?))).unwrap_or(0);
    let half = |times| digest(engine, std::slice::from_ref(session), Some(times));
    Ok(porthole_baseline::within_session([half(i64::MIN..middle)?, half(middle..i64::MAX)?]))
}
