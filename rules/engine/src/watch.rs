//! One rule on one session.
//!
//! A window rule means: after each hit, run the query on the hits of the last window. Where more
//! rows can only give more keys, one run over many windows shows that none has a new key, and
//! halving finds the first that has.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;

use porthole_schema::Severity;

use crate::allowance::{Allowance, Deadline};
use crate::hits::{Cited, Hits};
use crate::plan::{Candidate, Mode, Plan};

/// The most findings of one rule in one session.
const FINDINGS_LIMIT: usize = 1000;
/// The most hits in a window.
const WINDOW_LIMIT: usize = 100_000;
/// The most hits of a rule that runs at the end.
const SESSION_LIMIT: usize = 1_000_000;
const HITS_MIB: usize = 256;
const CANDIDATES_LIMIT: usize = 1_000_000;

/// Something that a rule has not looked at.
#[derive(Clone)]
pub struct Failure {
    /// As in `gaps`.
    pub kind: &'static str,
    pub reason: String,
    /// What its row says instead, if `reason` may quote content.
    pub discreetly: Option<String>,
    /// Whether it only repeats [`crate::Pack::problems`].
    pub is_of_reading: bool,
    /// That of the findings that it may have cost.
    pub severity: Option<Severity>,
}

impl Failure {
    pub fn recorded(&self) -> &str {
        self.discreetly.as_ref().unwrap_or(&self.reason)
    }
}

pub struct Match {
    pub key: String,
    /// The `seq` of the row that completed it.
    pub at: i64,
    pub summary: Option<String>,
    pub evidence: Vec<Cited>,
}

#[derive(Default)]
pub struct Watch {
    hits: Hits,
    keys: HashSet<blake3::Hash>,
    allowance: Allowance,
    deadline: Deadline,
    has_overflowed: bool,
    pub is_stopped: bool,
    pub matches: Vec<Match>,
    /// Each reason is the end of a sentence about the rule.
    pub failures: Vec<Failure>,
}

impl Watch {
    pub fn earn(&mut self, rows: usize) {
        self.allowance.earn(rows);
    }

    /// Does some of the rule's work on its own time. If that fails, the rule is stopped.
    pub fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if self.is_stopped {
            return;
        }
        self.deadline = self.allowance.begin();
        // DataFusion can panic on a query or a value that it did not expect.
        let done = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(self)));
        let done = done.unwrap_or_else(|_| exec_err!("the query engine failed on it"));
        if let Err(error) = done.and(self.allowance.end(self.deadline)) {
            self.stop("unwatched", format!("was stopped: {}", error.find_root().message()));
        }
        if self.is_stopped {
            self.hits = Hits::default();
        }
    }

    pub fn has_hits(&self) -> bool {
        !self.hits.marks.is_empty()
    }

    pub fn bytes_held(&self) -> usize {
        self.hits.bytes()
    }

    fn stop(&mut self, kind: &'static str, reason: String) {
        if !std::mem::replace(&mut self.is_stopped, true) {
            self.failures.push(Failure {
                kind,
                reason,
                discreetly: None,
                is_of_reading: false,
                severity: None,
            });
        }
    }

    pub fn observe(&mut self, plan: &Plan, hits: Vec<Vec<RecordBatch>>) -> Result<()> {
        let old = self.hits.marks.len();
        self.hits.add(hits)?;
        let count = self.hits.marks.len();
        match plan.mode {
            Mode::Filter => {
                self.report(self.new_keys(plan, 0..count, false)?, None)?;
                self.hits.forget_first(count);
            }
            Mode::Window { length, only_grows } => {
                let length = i64::try_from(length.as_nanos()).unwrap_or(i64::MAX);
                if plan.needs.are_met(&mut self.hits.held_by_step()) {
                    self.search(plan, length, only_grows, old..count)?;
                }
                let is_crowded = |last: usize| {
                    last >= WINDOW_LIMIT && self.first_in_time(last, length) <= last - WINDOW_LIMIT
                };
                if !self.has_overflowed && (old..count).any(is_crowded) {
                    self.has_overflowed = true;
                    let reason = format!(
                        "had more than {WINDOW_LIMIT} rows in its window, and saw only the last of them"
                    );
                    self.failures.push(Failure {
                        kind: "cut",
                        reason,
                        discreetly: None,
                        is_of_reading: false,
                        severity: None,
                    });
                }
                self.hits.forget_first(self.window_start(count - 1, length));
            }
            Mode::AtEnd if count > SESSION_LIMIT => {
                return exec_err!(
                    "it needs more than {SESSION_LIMIT} rows; give it a window, or a narrower condition"
                );
            }
            Mode::AtEnd => {}
        }
        if self.bytes_held() > HITS_MIB << 20 {
            return exec_err!("its rows take more than {HITS_MIB} MiB of memory");
        }
        Ok(())
    }

    pub fn finish(&mut self, plan: &Plan) -> Result<()> {
        match (plan.mode, self.hits.marks.len()) {
            (Mode::AtEnd, count @ 1..) => self.report(self.new_keys(plan, 0..count, false)?, None),
            _ => Ok(()),
        }
    }

    fn first_in_time(&self, last: usize, length: i64) -> usize {
        let start = self.hits.marks[last].time.saturating_sub(length);
        self.hits.marks.partition_point(|mark| mark.time < start)
    }

    fn window_start(&self, last: usize, length: i64) -> usize {
        self.first_in_time(last, length).max((last + 1).saturating_sub(WINDOW_LIMIT))
    }

    /// Reports the new keys of the windows that end at these hits.
    fn search(
        &mut self,
        plan: &Plan,
        length: i64,
        only_grows: bool,
        ends: Range<usize>,
    ) -> Result<()> {
        let all = self.window_start(ends.start, length)..ends.end;
        if ends.len() == 1 {
            return self
                .report(self.new_keys(plan, all, false)?, Some(self.hits.marks[ends.start].seq));
        }
        if self.is_stopped || (only_grows && self.new_keys(plan, all, true)?.is_empty()) {
            return Ok(());
        }
        let middle = ends.start.midpoint(ends.end);
        self.search(plan, length, only_grows, ends.start..middle)?;
        self.search(plan, length, only_grows, middle..ends.end)
    }

    /// Of a key's rows, the one that was complete first.
    fn new_keys(
        &self,
        plan: &Plan,
        marks: Range<usize>,
        one_will_do: bool,
    ) -> Result<BTreeMap<String, Candidate>> {
        let (mut found, inputs) =
            (BTreeMap::<String, Candidate>::new(), self.hits.inputs(marks.start..=marks.end - 1)?);
        if !plan.needs.are_met(&mut inputs.iter().map(|it| !it.is_empty())) {
            return Ok(found);
        }
        let is_new = |key: &str| !self.keys.contains(&blake3::hash(key.as_bytes()));
        plan.query.run(inputs, self.deadline, is_new, |key, new| {
            if found
                .get(&key)
                .is_none_or(|old| (new.evidence.last(), &new) < (old.evidence.last(), old))
            {
                found.insert(key, new);
            }
            match found.len() {
                CANDIDATES_LIMIT => exec_err!("it gave {CANDIDATES_LIMIT} findings at once"),
                _ => Ok(!one_will_do),
            }
        })?;
        Ok(found)
    }

    fn report(&mut self, found: BTreeMap<String, Candidate>, at: Option<i64>) -> Result<()> {
        let mut found = Vec::from_iter(found);
        found.sort_by_key(|(_, candidate)| candidate.evidence.last().copied());
        for (key, Candidate { evidence, summary }) in found {
            if self.keys.len() == FINDINGS_LIMIT {
                self.stop(
                    "cut",
                    format!("has more than {FINDINGS_LIMIT} findings, and reports no more"),
                );
                break;
            }
            let cite = |&seq| {
                self.hits.cite(seq).ok_or_else(|| {
                    exec_datafusion_err!(
                        "it gave {seq} as evidence, which is the `seq` of no row that it read"
                    )
                })
            };
            let at = at.unwrap_or(evidence[evidence.len() - 1]);
            let evidence = evidence.iter().map(cite).collect::<Result<_>>()?;
            self.keys.insert(blake3::hash(key.as_bytes()));
            self.matches.push(Match { key, at, summary, evidence });
        }
        Ok(())
    }
}
