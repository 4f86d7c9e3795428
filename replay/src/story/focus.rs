//! The part of a session that a story is narrowed to.

use chrono::DateTime;
use porthole_query::{Narrowing, literal};
use porthole_schema::Evidence;
use serde::Deserialize;

use super::family::Family;
use crate::words::Section;
use crate::{Error, Recorded, Result};

/// At most one of the last three is given.
#[derive(Default)]
pub struct Focus {
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// A `process_id`, a pid, or a program's name or path.
    pub process: Option<String>,
    /// A call's id, or the `seq` of its row.
    pub call: Option<String>,
    /// A finding's id or the start of it, or a rule's id.
    pub finding: Option<String>,
}

#[derive(Deserialize)]
struct Id {
    id: Option<String>,
}

#[derive(Deserialize)]
struct Found {
    seq: i64,
    evidence: Vec<Evidence>,
}

impl Focus {
    pub(crate) fn is_of_processes(&self) -> bool {
        self.process.is_some() || self.call.is_some() || self.finding.is_some()
    }

    pub(crate) fn narrowing(&self, session: &Recorded) -> Result<Narrowing> {
        let mut narrowing =
            Narrowing { since: self.since, until: self.until, ..Narrowing::default() };
        if !self.is_of_processes() {
            return Ok(narrowing);
        }
        let ids = |sql: String, what: &str, wanted: &str| {
            let ids =
                Vec::from_iter(session.engine.rows::<Id>(&sql)?.into_iter().filter_map(|it| it.id));
            let none =
                || Error::Request(format!("session {} has no {what} `{wanted}`", session.id));
            Some(ids).filter(|ids| !ids.is_empty()).ok_or_else(none)
        };
        let mut chosen = Vec::new();
        if let Some(wanted) = &self.process {
            let (text, end) = (literal(wanted), literal(&format!("/{wanted}")));
            let is_it = format!(
                "process_id = {text} or cast(pid as text) = {text} or exe = {text} or ends_with(exe, {end})"
            );
            let sql = format!(
                "select process_id as id from execs where errno = 0 and ({is_it} or argv[1] = {text} or ends_with(script, {end}))
                union select process_id from lifecycle where event = 'process_start' and (process_id = {text} or cast(pid as text) = {text})"
            );
            chosen = ids(sql, "process", wanted)?;
        }
        if let Some(wanted) = &self.call {
            let (text, seq) =
                (literal(wanted), wanted.trim_start_matches('#').parse().unwrap_or(0_i64));
            let sql = format!(
                "select call_id as id from calls where call_id = {text} or seq = {seq} order by call_id = {text}"
            );
            narrowing.call_id = ids(sql, "tool call", wanted)?.pop();
        }
        if let Some(seqs) = self.evidence_seqs(session)? {
            chosen = session.events(&seqs)?.into_iter().filter_map(|it| it.process_id).collect();
        }
        chosen.sort();
        let mut processes = Family::read(&session.engine)?.with_descendants(|process| {
            chosen.binary_search(&process.id).is_ok()
                || (process.call_id.is_some() && process.call_id == narrowing.call_id)
        });
        processes.extend(chosen);
        // A finding that no process has, such as the host's alone, leaves the story whole.
        narrowing.processes = Some(processes).filter(|it| !it.is_empty() || self.finding.is_none());
        Ok(narrowing)
    }

    /// With the findings' own.
    fn evidence_seqs(&self, session: &Recorded) -> Result<Option<Vec<i64>>> {
        let Some(wanted) = &self.finding else { return Ok(None) };
        let text = literal(wanted);
        let found: Vec<Found> = session.engine.rows(&format!(
            "select seq, evidence from findings where starts_with(finding_id, {text}) or rule = {text} order by seq limit 50"
        ))?;
        if found.is_empty() {
            let id = &session.id;
            return Err(Error::Request(format!(
                "session {id} has no finding `{wanted}`; `porthole findings {id}` lists them"
            )));
        }
        let own = found
            .iter()
            .flat_map(|it| &it.evidence)
            .filter(|it| it.session_id == session.id.as_str());
        Ok(Some(own.map(|it| it.seq).chain(found.iter().map(|it| it.seq)).collect()))
    }

    pub(super) fn evidence(&self, session: &Recorded) -> Result<Option<Section>> {
        const LINES: usize = 24;
        let Some(seqs) = self.evidence_seqs(session)? else { return Ok(None) };
        let mut events = session.events(&seqs)?;
        events.retain(|event| event.kind != "findings");
        let lines = events.iter().take(LINES).map(|event| event.line()).collect();
        Ok(Some(Section::of(
            "Evidence (`--why SEQ` walks back from a row)",
            lines,
            events.len(),
            "findings",
        )))
    }

    pub(super) fn line(&self) -> Option<String> {
        let time = |ts| DateTime::from_timestamp_nanos(ts).format("%F %T UTC");
        let parts = [
            self.process.as_ref().map(|it| format!("the process {it} and what it started")),
            self.call.as_ref().map(|it| format!("the tool call {it}")),
            self.finding.as_ref().map(|it| format!("the processes of the finding {it}")),
            self.since.map(|it| format!("from {}", time(it))),
            self.until.map(|it| format!("until {}", time(it))),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten());
        (!parts.is_empty()).then(|| format!("  Only     {}", parts.join(", ")))
    }
}
