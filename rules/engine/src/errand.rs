//! A scan whose sessions are judged on a cluster's workers. The rules go there as text, and come back as ids.

use std::sync::Arc;

use porthole_query::Engine;
use porthole_schema::{SessionId, Severity};
use porthole_store::{RuleFiles, Store};
use serde::{Deserialize, Serialize};

use crate::hits::Cited;
use crate::{Failure, Finding, Judgement, Pack, Sources, Status};

#[derive(Serialize, Deserialize)]
struct Found {
    id: String,
    incident_id: String,
    summary: String,
    status: Status,
    is_stored: bool,
    evidence: Vec<Cited>,
    rule: (String, String),
}

#[derive(Serialize, Deserialize)]
struct Failed {
    is_cut: bool,
    reason: String,
    discreetly: Option<String>,
    severity: Option<String>,
}

type Answer = Result<(Vec<Found>, Vec<Failed>), String>;
type Judging = Box<dyn FnMut(&str) -> Vec<u8> + Send>;

impl Sources {
    pub fn to_job(&self) -> Vec<u8> {
        serde_json::to_vec(&self.texts).expect("it is plain data")
    }
}

/// On a worker: what judges each session by a job's rules.
pub fn take_job(store: &Store, job: &[u8]) -> Result<Judging, String> {
    let texts: RuleFiles = serde_json::from_slice(job).map_err(|why| why.to_string())?;
    let pack = Arc::new(Sources::of(texts, Vec::new()).plan());
    pack.use_baselines_of(store);
    let engine = Arc::new(Engine::open(store).map_err(|why| why.to_string())?);
    Ok(Box::new(move |session| {
        let found = |it: Finding| {
            let Finding { id, incident_id, summary, status, is_stored, evidence, rule, .. } = it;
            Found {
                id,
                incident_id,
                summary,
                status,
                is_stored,
                evidence,
                rule: (rule.id.clone(), rule.version.clone()),
            }
        };
        let failed = |Failure { kind, reason, discreetly, severity, .. }| Failed {
            is_cut: kind == "cut",
            reason,
            discreetly,
            severity: severity.map(|it| it.name().into()),
        };
        let judged = crate::scan(&pack, &engine, &session.into()).map_err(|why| why.to_string());
        let answer: Answer = judged.map(|it| {
            (
                it.findings.into_iter().map(found).collect(),
                it.failures.into_iter().map(failed).collect(),
            )
        });
        serde_json::to_vec(&answer).expect("it is plain data")
    }))
}

impl Pack {
    /// What a worker has found in a session, or why it could not look.
    pub fn read_answer(&self, session: &SessionId, answer: &[u8]) -> Result<Judgement, String> {
        let (found, failed) =
            serde_json::from_slice::<Answer>(answer).map_err(|why| why.to_string())??;
        let finding = |Found { id, incident_id, summary, status, is_stored, evidence, rule }| {
            let known = self
                .rules
                .iter()
                .map(|it| &it.0)
                .find(|it| (&it.id, &it.version) == (&rule.0, &rule.1));
            let rule = known
                .filter(|_| !evidence.is_empty())
                .ok_or(format!("a worker has another version of the rule {}", rule.0))?
                .clone();
            Ok(Finding {
                id,
                incident_id,
                session: session.clone(),
                summary,
                status,
                is_stored,
                evidence,
                elsewhere: None,
                rule,
            })
        };
        let failure = |Failed { is_cut, reason, discreetly, severity }| {
            let (kind, severity) = (
                if is_cut { "cut" } else { "unwatched" },
                severity.and_then(|it| it.parse::<Severity>().ok()),
            );
            Failure { kind, reason, discreetly, is_of_reading: false, severity }
        };
        let findings = found.into_iter().map(finding).collect::<Result<_, String>>()?;
        Ok(Judgement {
            findings,
            failures: failed.into_iter().map(failure).collect(),
            notes: Vec::new(),
        })
    }
}
