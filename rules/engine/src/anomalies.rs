//! A baseline's anomalies, as the matches of a rule.

use std::sync::Arc;

use porthole_baseline::{Baseline, FEWEST_SESSIONS, Scorer, TABLES};
use porthole_schema::{Cells, SessionId, Severity, Stamped};

use crate::Rule;
use crate::hits::Cited;
use crate::watch::Match;

pub const RULE: &str = "baseline_anomaly";

pub struct Anomalies {
    pub rule: Arc<Rule>,
    scorer: Scorer,
}

impl Anomalies {
    /// Or why the session cannot be scored.
    pub fn start(
        baseline: Option<Arc<Baseline>>,
        profile: &str,
        session: &SessionId,
    ) -> Result<Self, String> {
        let Some(baseline) = baseline else {
            return Err(format!(
                "`{profile}` has no baseline, so nothing is scored; with a history of {FEWEST_SESSIONS} sessions, `porthole baseline learn` makes one"
            ));
        };
        let version = crate::digest(&[profile, &baseline.version.to_string()]);
        let rule = Arc::new(Rule::native(
            RULE,
            "A chain of steps that this profile does not take",
            Severity::Medium,
            version,
        ));
        baseline
            .silence()
            .map_or_else(|| Ok(Self { rule, scorer: Scorer::new(baseline, session.as_str()) }), Err)
    }

    pub fn shortfall(&self) -> Option<String> {
        self.scorer.shortfall()
    }

    pub fn observe(&mut self, rows: &Stamped) -> Vec<Match> {
        for (name, _) in TABLES {
            rows.iter()
                .filter(|it| it.0.name == name)
                .for_each(|(_, batch)| self.scorer.digest.read(name, batch));
        }
        let cite = |(row, process_id): (porthole_baseline::Cited, Option<String>)| {
            let cells = rows.iter().find_map(|(_, batch)| {
                Some((Cells(batch), Cells(batch).seqs().iter().position(|&it| it == row.seq)?))
            });
            let pid = cells.and_then(|(cells, number)| cells.ints("pid")(number));
            let exe =
                cells.and_then(|(cells, number)| cells.texts("exe")(number)).map(str::to_owned);
            Cited { seq: row.seq, ts: row.ts, process_id, pid, exe }
        };
        let as_match = |it: porthole_baseline::Anomaly| {
            let evidence = Vec::from_iter(it.evidence.into_iter().map(cite));
            Match {
                key: it.key,
                at: evidence.last().map_or(0, |row| row.seq),
                summary: Some(it.summary),
                evidence,
            }
        };
        self.scorer.score().into_iter().map(as_match).collect()
    }
}
