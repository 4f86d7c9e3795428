//! Every rule on one session, and the rows that come of it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use porthole_query::Engine;
use porthole_schema::tables::{self, Gap};
use porthole_schema::{Evidence, Origin, Rows, SessionId, Stamped, Table, Witness};

use crate::exceptions::Exceptions;
use crate::hits::Cited;
use crate::incidents::Incidents;
use crate::watch::{Failure, Match, Watch};
use crate::{Pack, Rule, digest};

/// The `source` of the gaps that rules leave.
pub const SOURCE: &str = "findings";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    evidence: Vec<Cited>,
    pack: Arc<Pack>,
    rule: usize,
}

#[derive(Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    pub failures: Vec<Failure>,
}

pub struct Judge {
    pack: Arc<Pack>,
    session: SessionId,
    /// By rule.
    watches: Vec<Watch>,
    incidents: Incidents,
    /// The incident and status of each finding that the store has, by its id.
    pub(crate) stored: HashMap<String, (String, Status)>,
    /// Each with its rule, and the ancestors of its process.
    matches: Vec<(usize, Match, Vec<Arc<str>>)>,
    failures: Vec<Failure>,
}

impl Judge {
    pub fn new(pack: Arc<Pack>, session: SessionId) -> Self {
        let watches = pack.rules.iter().map(|_| Watch::default()).collect();
        let (incidents, stored, matches, failures) = Default::default();
        Self { pack, session, watches, incidents, stored, matches, failures }
    }

    /// Takes rows that all come after those before. Among themselves they may have any order.
    pub fn observe(&mut self, rows: &Stamped) {
        self.observe_for(rows, None);
    }

    pub(crate) fn observe_for(&mut self, rows: &Stamped, only: Option<usize>) {
        let Self { pack, watches, .. } = self;
        pack.families.observe(self.session.as_str(), rows);
        let count = rows.iter().map(|(_, batch)| batch.num_rows()).sum();
        watches.iter_mut().for_each(|watch| watch.earn(count));
        let mut hits: Vec<Vec<Vec<RecordBatch>>> = vec![Vec::new(); watches.len()];
        for (table, batch) in rows {
            let batch = without_afterthoughts(table, batch);
            for ((rule, step), rows) in pack.screen.candidates(table, &batch) {
                let steps = &pack.rules[rule].1.steps;
                if only.is_none_or(|only| only == rule) {
                    watches[rule].attempt(|_| {
                        if let Some(found) = steps[step].hits(&batch, rows)? {
                            hits[rule].resize(steps.len(), Vec::new());
                            hits[rule][step].push(found);
                        }
                        Ok(())
                    });
                }
            }
        }
        for ((watch, (_, plan)), hits) in watches.iter_mut().zip(&pack.rules).zip(hits) {
            if !hits.is_empty() {
                watch.attempt(|watch| watch.observe(plan, hits));
            }
        }
        self.gather();
    }

    /// The memory that the rules' windows take.
    pub fn bytes_held(&self) -> usize {
        self.watches.iter().map(Watch::bytes_held).sum()
    }

    /// Runs the rules that wait for the session's end.
    pub fn finish(&mut self) {
        for (watch, (_, plan)) in self.watches.iter_mut().zip(&self.pack.rules) {
            watch.attempt(|watch| watch.finish(plan));
        }
        self.gather();
    }

    fn gather(&mut self) {
        let old = self.matches.len();
        for (number, (watch, (rule, _))) in
            self.watches.iter_mut().zip(&self.pack.rules).enumerate()
        {
            for found in watch.matches.drain(..) {
                let process = found.evidence.last().and_then(|row| row.process_id.as_deref());
                let ancestors =
                    self.pack.families.line_of(self.session.as_str(), process.unwrap_or_default());
                self.matches.push((number, found, ancestors));
            }
            let named = |it: Failure| Failure {
                reason: format!("the rule {} {}", rule.id, it.reason),
                severity: (it.kind == "unwatched" && !rule.shadow).then_some(rule.severity),
                ..it
            };
            self.failures.extend(watch.failures.drain(..).map(named));
        }
        self.matches[old..].sort_by_key(|(_, found, _)| found.at);
    }

    /// What has come up since the last call. `open` is called only if exceptions are needed.
    pub fn take(&mut self, open: impl FnOnce() -> Option<Arc<Engine>>) -> Judgement {
        // A finding that could not be checked against them is better raised than lost.
        let read = || Exceptions::read(&*open()?, &self.session).ok();
        let exceptions = if self.matches.is_empty() { None } else { read() }.unwrap_or_default();
        let matches = std::mem::take(&mut self.matches).into_iter();
        let findings = matches
            .map(|(rule, found, ancestors)| self.file(rule, found, ancestors, &exceptions))
            .collect();
        Judgement { findings, failures: std::mem::take(&mut self.failures) }
    }

    fn file(
        &mut self,
        number: usize,
        found: Match,
        ancestors: Vec<Arc<str>>,
        exceptions: &Exceptions,
    ) -> Finding {
        let (rule, Match { key, summary, evidence, .. }) = (&self.pack.rules[number].0, found);
        let id = digest(&[&rule.id, &rule.version, self.session.as_str(), &key]);
        let (stored, summary) =
            (self.stored.get(&id), summary.unwrap_or_else(|| rule.title.clone()));
        let exe = evidence.last().and_then(|row| row.exe.as_deref());
        let status = match (stored, exceptions.covering(&rule.id, exe, &summary)) {
            (Some((_, status)), _) => *status,
            _ if rule.shadow => Status::Shadow,
            (_, exception) => exception.map_or(Status::Active, Status::Suppressed),
        };
        let (settled, fresh) =
            (stored.map(|(incident, _)| incident.as_str()), digest(&["incident", &id]));
        let incident_id = match status {
            Status::Active => self.incidents.join(&rule.id, &evidence, ancestors, settled, fresh),
            _ => fresh,
        };
        let (session, pack) = (self.session.clone(), self.pack.clone());
        Finding {
            id,
            incident_id,
            session,
            summary,
            status,
            is_stored: stored.is_some(),
            evidence,
            pack,
            rule: number,
        }
    }

    /// Notes each rule that could not even be read, as this session lacks its findings.
    pub fn note_broken_rules(&mut self) {
        let problems = &self.pack.problems;
        let reason = match &problems[..] {
            [] => return,
            [only] => format!("a rule could not run: {only}"),
            [first, ..] => format!("{} rules could not run; the first: {first}", problems.len()),
        };
        self.failures.push(Failure {
            kind: "unwatched",
            reason,
            is_of_reading: true,
            severity: None,
        });
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        self.pack.families.forget(self.session.as_str());
    }
}

/// A live rule has finished before these rows are written, so no back-test may see them.
fn without_afterthoughts<'a>(table: &Table, batch: &'a RecordBatch) -> Cow<'a, RecordBatch> {
    let (column, late): (_, &[&str]) = match table.name {
        "gaps" => ("source", &[SOURCE]),
        "lifecycle" => ("event", &["import", "session_end"]),
        _ => return Cow::Borrowed(batch),
    };
    let kept =
        BooleanArray::from_unary(batch[column].as_string::<i32>(), |value| !late.contains(&value));
    Cow::Owned(filter_record_batch(batch, &kept).expect("a flag for each row"))
}

impl Finding {
    pub fn rule(&self) -> &Rule {
        &self.pack.rules[self.rule].0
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
        let evidence =
            self.evidence().map(|seq| Evidence { session_id: self.session.to_string(), seq });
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
        };
        let (process_id, exe) = (process_id.as_deref(), exe.as_deref());
        rows.push(Origin { ts: *ts, witness: Witness::Host, process_id, pid: *pid, exe }, finding);
    }
}

impl Judgement {
    /// Adds what the store lacks.
    pub fn push_to(&self, rows: &mut Rows) {
        self.findings.iter().filter(|it| !it.is_stored).for_each(|finding| finding.push_to(rows));
        for Failure { kind, reason, .. } in &self.failures {
            rows.push(Origin::host_now(), Gap { kind, reason, source: SOURCE, ..Gap::default() });
        }
    }

    pub fn extend(&mut self, later: Self) {
        self.findings.extend(later.findings);
        self.failures.extend(later.failures);
    }

    pub fn active(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.status == Status::Active)
    }
}
