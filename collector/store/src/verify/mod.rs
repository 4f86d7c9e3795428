//! Checks a store or a bundle against its ledger, and says what that could not prove.

pub(crate) mod log;
mod roster;
pub(crate) mod rows;
mod store;

use porthole_ledger::{Checkpoint, PublicKey};

pub use roster::Roster;
pub(crate) use roster::conclude;

/// A flood of faults has one cause, and hides it.
const FAULTS_KEPT: usize = 200;

/// What the checker brings along, and did not get from the record.
#[derive(Default)]
pub struct Trusted {
    pub key: Option<PublicKey>,
    pub checkpoint: Option<Checkpoint>,
    pub roster: Option<Roster>,
    /// How long ago the last entry may have been signed.
    pub max_age: Option<std::time::Duration>,
}

/// Its text may hold anything that the record's author chose.
#[derive(Debug, Default)]
pub struct Verdict {
    pub faults: Vec<String>,
    pub more_faults: usize,
    /// These hold only if there is no fault.
    pub proven: Vec<String>,
    pub unproven: Vec<String>,
    /// Of a fleet: how each host stands, and when it was down.
    pub hosts: Vec<String>,
    pub rows: u64,
}

/// It is a fault only for a checker who expected something.
pub(crate) fn nothing_in(
    place: &dyn std::fmt::Display,
    trusted: &Trusted,
    verdict: &mut Verdict,
) -> crate::Result<()> {
    let nothing = format!("nothing has been recorded in {place}");
    if let Trusted { key: None, checkpoint: None, roster: None, max_age: None } = trusted {
        return Err(crate::Error::Request(nothing));
    }
    verdict.fault(nothing);
    Ok(())
}

impl Verdict {
    pub(crate) fn fault(&mut self, text: impl ToString) {
        match self.faults.len() < FAULTS_KEPT {
            true => self.faults.push(text.to_string()),
            false => self.more_faults += 1,
        }
    }
}

pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(0) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

pub(crate) fn time_text(time: i64) -> String {
    chrono::DateTime::from_timestamp_nanos(time).format("%F %T%.3f UTC").to_string()
}
