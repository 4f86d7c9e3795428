//! Rules: reading them, running them over a session's rows, and what comes of their findings.
//!
//! Live and over history, the same [`Judge`] is given a session's rows in order of `seq`. What it
//! finds does not depend on how they are cut into batches. `docs/rules.md` has the format.

mod allowance;
mod anomalies;
mod authors;
mod errand;
mod examples;
mod exceptions;
mod finding;
mod hits;
mod incidents;
mod judge;
mod learning;
mod lists;
mod pack;
mod plan;
mod rule;
mod scan;
mod screen;
mod sigma;
mod sql_file;
mod triage;
mod watch;

pub use authors::trace_authors;
pub use errand::take_job;
pub use exceptions::share_exceptions;
pub use finding::{Finding, Judgement, Status};
pub use judge::Judge;
pub use learning::{History, drift_within};
pub use pack::{Pack, Sources, files_of};
pub use rule::{Example, Problem, Rule};
pub use scan::{commit_scan, scan, score};
pub use triage::{assign, triage};
pub use watch::Failure;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Request(String),
    #[error(transparent)]
    Query(#[from] porthole_query::Error),
    #[error(transparent)]
    Store(#[from] porthole_store::Error),
}

fn digest(parts: &[&str]) -> String {
    blake3::hash(parts.join("\0").as_bytes()).to_hex()[..16].to_owned()
}
