//! What `run`, `attach`, `import` and `rules` share: their options for rules, and what they say of findings.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use porthole_rules::{Judgement, Pack, Sources};
use porthole_runtime::Outcome;
use porthole_schema::{SessionId, Severity, text};

use crate::{CHECK_FAILED, say};

const SHOWN: usize = 10;

#[derive(Args)]
pub struct JudgingArguments {
    #[command(flatten)]
    pub folders: Folders,
    #[command(flatten)]
    pub gate: Gate,
}

#[derive(Args)]
pub struct Folders {
    /// Add the SQL rules, Sigma rules and CSV lists in a folder to the built-in pack; repeat it for several
    #[arg(long = "rules", value_name = "DIR", help_heading = "Rules")]
    pub folders: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Gate {
    /// Exit with 1 if there is a finding of this severity or worse
    #[arg(long, value_name = "SEVERITY", help_heading = "Rules")]
    fail_on: Option<Severity>,
}

impl Gate {
    pub fn is_set(&self) -> bool {
        self.fail_on.is_some()
    }

    /// A workload must not pass by wearing a rule out, so one that was stopped counts too.
    pub fn exit_code<'a>(&self, judgements: impl IntoIterator<Item = &'a Judgement>) -> u8 {
        let Some(least) = self.fail_on else { return 0 };
        let (mut found, mut is_blind) = (0, false);
        for judgement in judgements {
            found += judgement.active().filter(|finding| finding.rule().severity >= least).count();
            is_blind |= judgement.failures.iter().any(|failure| failure.severity >= Some(least));
        }
        let cause = match (found, is_blind) {
            (0, false) => return 0,
            (0, true) => "a rule was stopped, whose findings would be".to_owned(),
            _ => findings(found),
        };
        say(&format!("--fail-on {}: {cause} of that severity or worse", least.name()));
        CHECK_FAILED
    }
}

pub fn findings(count: usize) -> String {
    match count {
        0 => "no findings".to_owned(),
        1 => "1 finding".to_owned(),
        _ => format!("{count} findings"),
    }
}

/// Names the rules that cannot run.
pub fn plan(sources: Sources) -> Pack {
    let pack = sources.plan();
    pack.problems.iter().take(SHOWN).for_each(|problem| say(&problem.to_string()));
    if pack.problems.len() > SHOWN {
        say(&format!(
            "{} more rules cannot run; `porthole rules check` names them all",
            pack.problems.len() - SHOWN
        ));
    }
    pack
}

pub fn tell_failures(judgement: &Judgement) {
    judgement
        .failures
        .iter()
        .filter(|it| !it.is_of_reading)
        .for_each(|failure| say(&failure.reason));
}

pub fn tell_outcome(outcome: &Outcome, quiet: bool) {
    let Outcome { session, runtime, rows, complete, judgement, problems, .. } = outcome;
    problems.iter().for_each(|problem| say(problem));
    tell_failures(judgement);
    if !quiet {
        summarise(session, runtime.as_deref(), *rows, *complete, judgement);
    }
}

pub fn summarise(
    session: &SessionId,
    place: Option<&str>,
    rows: i64,
    complete: bool,
    judgement: &Judgement,
) {
    judgement.notes.iter().for_each(|note| say(note));
    let mut active = Vec::from_iter(judgement.active());
    active.sort_by_key(|finding| std::cmp::Reverse(finding.rule().severity));
    let place = place.map(|place| format!(" on {place}")).unwrap_or_default();
    let caveat = if complete { "" } else { ", NOT complete" };
    let quiet = match judgement.findings.len() - active.len() {
        0 => String::new(),
        count => format!(" ({count} more in shadow or suppressed)"),
    };
    say(&format!(
        "session {session}{place}: {rows} rows{caveat}, {}{quiet}; see `porthole show {:.8}`",
        findings(active.len()),
        session.as_str()
    ));
    for finding in active.iter().take(SHOWN) {
        let summary = text::shorten(&finding.summary, 300);
        let _ = writeln!(
            std::io::stderr(),
            "  {:<8} {}",
            finding.rule().severity.name(),
            text::printable(&summary)
        );
    }
}
