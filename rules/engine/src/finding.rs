//! What a judge finds, and its rows.

use std::borrow::Cow;
use std::sync::Arc;

use porthole_schema::tables::{self, Gap};
use porthole_schema::{Evidence, Origin, Rows, SessionId, Witness};

use crate::Rule;
use crate::hits::Cited;
use crate::judge::SOURCE;
use crate::watch::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Status {
    Active,
    Shadow,
    Suppressed(i64),
}

pub struct Finding {
    pub id: String,
    pub incident_id: String,
    pub session: SessionId,
    pub summary: String,
    pub status: Status,
    /// Whether the store had it before this judge.
    pub is_stored: bool,
    pub(crate) evidence: Vec<Cited>,
    /// A row of another session.
    pub(crate) elsewhere: Option<(SessionId, i64)>,
    pub(crate) rule: Arc<Rule>,
}

#[derive(Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    pub failures: Vec<Failure>,
    /// What the user should know, and that is no loss.
    pub notes: Vec<String>,
}

impl Finding {
    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    pub fn ts(&self) -> i64 {
        self.evidence[self.evidence.len() - 1].ts
    }

    pub fn evidence(&self) -> impl Iterator<Item = i64> {
        self.evidence.iter().map(|row| row.seq)
    }

    pub fn push_to(&self, rows: &mut Rows) {
        let (rule, Cited { ts, process_id, pid, exe, .. }) =
            (self.rule(), &self.evidence[self.evidence.len() - 1]);
        let cited =
            self.evidence().map(|seq| (self.session.clone(), seq)).chain(self.elsewhere.clone());
        let evidence =
            cited.map(|(session, seq)| Evidence { session_id: session.to_string(), seq });
        let [attack, atlas] =
            [&rule.attack, &rule.atlas].map(|ids| Vec::from_iter(ids.iter().map(Cow::from)));
        let (status, exception_id) = match self.status {
            Status::Active => ("active", None),
            Status::Shadow => ("shadow", None),
            Status::Suppressed(id) => ("suppressed", Some(id)),
        };
        let finding = tables::Finding {
            finding_id: &self.id,
            incident_id: &self.incident_id,
            rule: &rule.id,
            rule_version: &rule.version,
            severity: rule.severity.name(),
            severity_rank: rule.severity.rank(),
            title: &rule.title,
            summary: &self.summary,
            evidence: &Vec::from_iter(evidence),
            status,
            exception_id,
            attack: &attack,
            atlas: &atlas,
            quotes_content: rule.reads_content,
        };
        let (process_id, exe) = (process_id.as_deref(), exe.as_deref());
        rows.push(Origin { ts: *ts, witness: Witness::Host, process_id, pid: *pid, exe }, finding);
    }
}

impl Judgement {
    /// Adds what the store lacks.
    pub fn push_to(&self, rows: &mut Rows) {
        self.findings.iter().filter(|it| !it.is_stored).for_each(|finding| finding.push_to(rows));
        for failure in &self.failures {
            let (kind, reason) = (failure.kind, failure.recorded());
            rows.push(Origin::host_now(), Gap { kind, reason, source: SOURCE, ..Gap::default() });
        }
    }

    pub fn extend(&mut self, later: Self) {
        self.findings.extend(later.findings);
        self.failures.extend(later.failures);
        self.notes.extend(later.notes);
    }

    pub fn active(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.status == Status::Active)
    }
}
