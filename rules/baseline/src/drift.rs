//! What differs between two baselines.

use std::collections::BTreeSet;

use crate::baseline::Baseline;
use crate::digest::Digest;
use crate::step::Step;

/// A step's share of sessions has changed if it has moved this far, and by this many standard errors.
const LEAST_SHIFT: f64 = 0.2;
const LEAST_ERRORS: f64 = 2.5;
/// A volume has, if its median has moved by this factor and by this much.
const LEAST_FACTOR: u64 = 3;
const LEAST_AMOUNT: u64 = 20;

pub struct Change {
    /// `new`, `gone`, `more` or `less`.
    pub change: &'static str,
    pub kind: &'static str,
    pub what: String,
    /// Sessions, or a volume's median.
    pub before: u64,
    pub after: u64,
}

impl Change {
    fn new(kind: &'static str, what: String, [before, after]: [u64; 2], has_grown: bool) -> Self {
        let change = match (before, after) {
            (0, _) => "new",
            (_, 0) => "gone",
            _ if has_grown => "more",
            _ => "less",
        };
        Self { change, kind, what, before, after }
    }
}

impl Baseline {
    /// The new come first.
    pub fn changes_to(&self, later: &Self) -> Vec<Change> {
        let (both, mut changes) = ([self, later], Vec::new());
        for key in BTreeSet::from_iter(both.iter().flat_map(|it| it.tallies.keys())) {
            let Some(step) = Step::of_key(key) else { continue };
            let [(a, of_a), (b, of_b)] =
                both.map(|it| (f64::from(it.tally(key).sessions), f64::from(it.sessions.max(1))));
            let (shift, pooled) = (b / of_b - a / of_a, (a + b) / (of_a + of_b));
            let error = (pooled * (1.0 - pooled) * (1.0 / of_a + 1.0 / of_b)).sqrt();
            // What none did before and several do now is drift, however many sessions there are.
            let is_new = a == 0.0 && b >= of_b.min(3.0);
            if is_new
                || (b == 0.0 && a == of_a)
                || shift.abs() >= LEAST_SHIFT.max(LEAST_ERRORS * error)
            {
                changes.push(Change::new(
                    step.kind.name(),
                    step.sentence(),
                    [a as u64, b as u64],
                    shift > 0.0,
                ));
            }
        }
        for name in BTreeSet::from_iter(both.iter().flat_map(|it| it.volumes.keys())) {
            let [a, b] = both.map(|it| it.volumes.get(name).map_or(0, |amounts| amounts[0]));
            if a.max(b) >= a.min(b).saturating_mul(LEAST_FACTOR) && a.abs_diff(b) >= LEAST_AMOUNT {
                changes.push(Change::new("volume", name.clone(), [a, b], b > a));
            }
        }
        let is_minor = |it: &Change| {
            matches!(it.kind, "syscall" | "sequence") || it.what.starts_with("calls of")
        };
        changes.sort_by_key(|it| (is_minor(it), it.change != "new", it.kind != "start"));
        changes
    }
}

/// Between two parts of one session.
pub fn within_session(parts: [Digest; 2]) -> Vec<Change> {
    let [earlier, later] = parts.map(|it| Baseline::learn("", it, 0.0));
    earlier.changes_to(&later)
}
