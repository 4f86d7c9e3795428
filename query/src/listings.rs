//! The queries behind `sessions` and `findings`, and finding a session by what a user calls it.

use std::collections::BTreeSet;

use porthole_schema::{SessionId, Severity};
use serde::Deserialize;

use crate::{Engine, Error, literal};

/// What a listing is narrowed to. Times are nanoseconds since 1970.
#[derive(Default)]
pub struct Filter {
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub labels: Vec<(String, String)>,
    pub severity: Option<Severity>,
}

impl Filter {
    /// Sessions that were running at some time in the range, with their findings counted.
    pub fn sessions(&self, columns: &str) -> String {
        let mut conditions = self.conditions("coalesce(ended_at, now())", "started_at");
        conditions
            .extend(self.severity.map(|severity| format!("worst_rank >= {}", severity.rank())));
        format!(
            "select {columns} from (select * exclude (worst_rank) from (
                select sessions.*, coalesce(found.findings, 0) as findings, found.severity, found.worst_rank
                from sessions left join (
                    select session_id, count(*) as findings, max(severity_rank) as worst_rank,
                        last_value(severity order by severity_rank) as severity
                    from findings where status = 'active' group by session_id
                ) as found on found.session_id = sessions.session_id
            ) where {}) order by started_at",
            conditions.join(" and ")
        )
    }

    /// Each with the last decision about it. `all` adds those that are not active.
    pub fn findings(&self, columns: &str, all: bool) -> String {
        let decided = "(select findings.*, decided.decision from findings left join (
            select finding_id, last_value(decision order by position, seq) as decision from decisions group by finding_id
        ) as decided on decided.finding_id = findings.finding_id)";
        let shown = if all { "true" } else { "status = 'active'" };
        format!(
            "select {columns} from {decided} where {shown} and {} order by ts, seq",
            self.of_findings()
        )
    }

    pub fn incidents(&self, columns: &str) -> String {
        format!(
            "select {columns} from incidents where {} order by ts, incident_id",
            self.of_findings()
        )
    }

    /// Only those of this detector and these fingerprints, if any are given.
    pub fn sightings(
        &self,
        columns: &str,
        detector: Option<&str>,
        fingerprints: Option<&[String]>,
    ) -> String {
        let mut conditions = self.conditions("ts", "ts");
        conditions.extend(detector.map(|it| format!("detector = {}", literal(it))));
        let listed = |all: &[String]| Vec::from_iter(all.iter().map(|it| literal(it))).join(", ");
        conditions.extend(fingerprints.map(|all| format!("fingerprint in ({})", listed(all))));
        conditions.extend(self.severity.map(|least| {
            format!("session_id in (select session_id from findings where status = 'active' and severity_rank >= {})", least.rank())
        }));
        format!(
            "select {columns} from sightings where {} order by ts, seq",
            conditions.join(" and ")
        )
    }

    /// Whether a finding's time and severity are asked for.
    pub fn admits(&self, ts: i64, severity: Severity) -> bool {
        self.since.is_none_or(|since| ts >= since)
            && self.until.is_none_or(|until| ts < until)
            && self.severity.is_none_or(|least| severity >= least)
    }

    fn of_findings(&self) -> String {
        let mut conditions = self.conditions("ts", "ts");
        conditions
            .extend(self.severity.map(|severity| format!("severity_rank >= {}", severity.rank())));
        conditions.join(" and ")
    }

    fn conditions(&self, end: &str, start: &str) -> Vec<String> {
        let time = |ns: i64| format!("arrow_cast({ns}, 'Timestamp(Nanosecond, Some(\"UTC\"))')");
        let labelled = (!self.labels.is_empty()).then(|| {
            format!(
                "session_id in (select session_id from lifecycle where {})",
                has_labels(&self.labels)
            )
        });
        let since = self.since.map(|since| format!("{end} >= {}", time(since)));
        let until = self.until.map(|until| format!("{start} < {}", time(until)));
        ["true".to_owned()].into_iter().chain(since).chain(until).chain(labelled).collect()
    }
}

#[derive(Deserialize)]
struct Id {
    session_id: String,
}

impl Engine {
    /// The id that `wanted` stands for: `last`, an id, a name's newest session, or a unique prefix.
    /// By its id or a prefix, a session is found even if it is erased.
    pub fn find_session(&self, wanted: &str) -> Result<SessionId, Error> {
        let snapshot = self.snapshot();
        if wanted == "last" {
            let kept = snapshot.sessions()?.iter().filter(|(_, session)| !session.is_erased());
            return Ok(kept
                .max_by_key(|(_, session)| session.number)
                .ok_or(Error::NoSessions)?
                .0
                .clone());
        }
        if snapshot.session(wanted)?.is_some() {
            return Ok(wanted.into());
        }
        let named = format!(
            "event = 'session_start' and name = {} order by position desc limit 1",
            literal(wanted)
        );
        if let Some(newest) = self.ids(&named)?.pop_first() {
            return Ok(newest);
        }
        let begun = snapshot
            .sessions()?
            .keys()
            .map(SessionId::as_str)
            .filter(|id| !wanted.is_empty() && id.starts_with(wanted));
        match begun.take(5).collect::<Vec<_>>()[..] {
            [] => Err(Error::NoSuchSession(wanted.to_owned())),
            [only] => Ok(only.into()),
            ref several => Err(Error::AmbiguousSession(wanted.to_owned(), several.join(", "))),
        }
    }

    /// As [`Self::find_session`], for a session that still has its rows.
    pub fn find_kept_session(&self, wanted: &str) -> Result<SessionId, Error> {
        let id = self.find_session(wanted)?;
        match self.snapshot().session(id.as_str())?.is_some_and(|session| session.is_erased()) {
            true => Err(Error::Erased(id.to_string())),
            false => Ok(id),
        }
    }

    /// The sessions that have all of these labels.
    pub fn labelled(&self, labels: &[(String, String)]) -> Result<BTreeSet<SessionId>, Error> {
        self.ids(&has_labels(labels))
    }

    fn ids(&self, condition: &str) -> Result<BTreeSet<SessionId>, Error> {
        let rows: Vec<Id> =
            self.rows(&format!("select session_id from lifecycle where {condition}"))?;
        Ok(rows.iter().map(|row| row.session_id.as_str().into()).collect())
    }
}

/// A condition on `lifecycle`.
fn has_labels(labels: &[(String, String)]) -> String {
    let has = |(key, value): &(String, String)| {
        format!(" and labels[{}] = {}", literal(key), literal(value))
    };
    format!("event = 'session_start'{}", String::from_iter(labels.iter().map(has)))
}
