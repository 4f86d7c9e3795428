//! Every rule on one session, and its baseline.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use porthole_baseline::Baseline;
use porthole_query::Engine;
use porthole_schema::{SessionId, Stamped, Table};
use porthole_store::{Snapshot, Store};

use crate::anomalies::Anomalies;
use crate::exceptions::Exceptions;
use crate::incidents::Incidents;
use crate::plan::Planned;
use crate::watch::{Failure, Match, Watch};
use crate::{Finding, Judgement, Pack, Rule, Status, digest};

/// The `source` of the gaps that rules leave.
pub const SOURCE: &str = "findings";

pub struct Judge {
    pack: Arc<Pack>,
    session: SessionId,
    /// By rule.
    watches: Vec<Watch>,
    incidents: Incidents,
    /// The incident and status of each finding that the store has, by its id.
    pub(crate) stored: HashMap<String, (String, Status)>,
    /// Each with its rule, and the ancestors of its process.
    matches: Vec<(Arc<Rule>, Match, Vec<Arc<str>>)>,
    failures: Vec<Failure>,
    notes: Vec<String>,
    pub(crate) anomalies: Option<Anomalies>,
}

impl Judge {
    pub fn new(pack: Arc<Pack>, session: SessionId) -> Self {
        let watches = pack.rules.iter().map(|_| Watch::default()).collect();
        let (incidents, stored, matches, failures, notes, anomalies) = Default::default();
        Self { pack, session, watches, incidents, stored, matches, failures, notes, anomalies }
    }

    /// For a session that is being recorded. It is scored too, if its profile has a baseline.
    pub fn use_baselines_of(&mut self, store: &Store, profile: Option<&str>) {
        self.pack.use_baselines_of(store);
        let scored = profile.map(|profile| self.score_by(&store.snapshot()?, profile, None));
        if let Some(Err(error)) = scored {
            self.fail("unwatched", format!("the baseline could not be read: {error}"));
        }
    }

    /// Goes on with a pack that [follows](crate::Sources::plan_after) its own. A rule that is unchanged keeps its window.
    pub fn switch_to(&mut self, pack: Arc<Pack>) {
        if Arc::ptr_eq(&pack, &self.pack) {
            return;
        }
        let key = |(rule, plan): &(Arc<Rule>, Planned)| {
            (rule.id.clone(), rule.version.clone(), plan.shape.clone())
        };
        let mut old =
            HashMap::<_, _>::from_iter(self.pack.rules.iter().map(key).zip(self.watches.drain(..)));
        self.watches =
            pack.rules.iter().map(|it| old.remove(&key(it)).unwrap_or_default()).collect();
        self.pack = pack;
    }

    /// Before it observes any row.
    pub(crate) fn score_by(
        &mut self,
        snapshot: &Snapshot,
        profile: &str,
        version: Option<u32>,
    ) -> porthole_store::Result<()> {
        let baseline = match version {
            None => self.pack.rarities.newest(snapshot, profile)?,
            _ => Baseline::load(snapshot, profile, version)?.map(Arc::new),
        };
        match Anomalies::start(baseline, profile, &self.session) {
            Ok(anomalies) => self.anomalies = Some(anomalies),
            Err(why_not) => self.notes.push(why_not),
        }
        Ok(())
    }

    fn fail(&mut self, kind: &'static str, reason: String) {
        self.failures.push(Failure {
            kind,
            reason,
            discreetly: None,
            is_of_reading: false,
            severity: None,
        });
    }

    /// Takes rows that all come after those before. Among themselves they may have any order.
    pub fn observe(&mut self, rows: &Stamped) {
        self.observe_for(rows, None);
        let Some(mut anomalies) = self.anomalies.take() else { return };
        for found in anomalies.observe(rows) {
            let ancestors = self.ancestors_of(&found);
            self.matches.push((anomalies.rule.clone(), found, ancestors));
        }
        match anomalies.shortfall() {
            Some(reason) => self.fail("cut", reason),
            None => self.anomalies = Some(anomalies),
        }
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
                if only.is_none_or(|only| only == rule) {
                    // This may plan the rule, which is not on its own time.
                    let steps = &pack.rules[rule].1.steps;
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
            if watch.has_hits() {
                watch.attempt(|watch| watch.finish(plan));
            }
        }
        self.gather();
    }

    fn ancestors_of(&self, found: &Match) -> Vec<Arc<str>> {
        let process = found.evidence.last().and_then(|row| row.process_id.as_deref());
        self.pack.families.line_of(self.session.as_str(), process.unwrap_or_default())
    }

    fn gather(&mut self) {
        let old = self.matches.len();
        for (number, (rule, plan)) in self.pack.rules.iter().enumerate() {
            for found in std::mem::take(&mut self.watches[number].matches) {
                let ancestors = self.ancestors_of(&found);
                self.matches.push((rule.clone(), found, ancestors));
            }
            let named = |it: Failure| {
                Failure {
                reason: format!("the rule {} {}", rule.id, it.reason),
                discreetly: (it.kind == "unwatched" && plan.tests_content()).then(|| {
                    format!("the rule {} was stopped; `porthole rules scan` gives its error, which may quote content", rule.id)
                }),
                severity: (it.kind == "unwatched" && !rule.shadow).then_some(rule.severity),
                ..it
            }
            };
            self.failures.extend(self.watches[number].failures.drain(..).map(named));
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
        Judgement {
            findings,
            failures: std::mem::take(&mut self.failures),
            notes: std::mem::take(&mut self.notes),
        }
    }

    fn file(
        &mut self,
        rule: Arc<Rule>,
        found: Match,
        ancestors: Vec<Arc<str>>,
        exceptions: &Exceptions,
    ) -> Finding {
        let Match { key, summary, evidence, .. } = found;
        let id = digest(&[&rule.id, &rule.version, self.session.as_str(), &key]);
        let (stored, summary) =
            (self.stored.get(&id), summary.unwrap_or_else(|| rule.title.clone()));
        let exe = evidence.last().and_then(|row| row.exe.as_deref());
        let status = match (stored, exceptions.covering(&rule.id, exe, &summary)) {
            (Some((_, status)), _) => *status,
            _ if rule.shadow => Status::Shadow,
            (_, exception) => exception.map_or(Status::Active, Status::Suppressed),
        };
        let (shared, fresh) = (
            rule.shares_incidents.then(|| digest(&["shared incident", &key])),
            digest(&["incident", &id]),
        );
        let settled = stored.map(|(incident, _)| incident.as_str()).or(shared.as_deref());
        let incident_id = match status {
            Status::Active => self.incidents.join(&rule.id, &evidence, ancestors, settled, fresh),
            _ => fresh,
        };
        Finding {
            id,
            incident_id,
            session: self.session.clone(),
            summary,
            status,
            is_stored: stored.is_some(),
            evidence,
            elsewhere: None,
            rule,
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
            discreetly: None,
            is_of_reading: true,
            severity: None,
        });
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        self.pack.families.forget(self.session.as_str());
        self.pack.rarities.forget(self.session.as_str());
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
