//! What must be known of a rule before any row could match it. Planning takes milliseconds a rule, and
//! most never get that far, so the built-in ones have theirs written down.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Deref;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{Plan, Shape};

/// `cargo xtask reference` writes it. A rule that it lacks is planned at once.
const OF_PACK: &str = include_str!("../../../outlines.jsonl");

#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    pub mode: String,
    pub reads_content: bool,
    pub steps: Vec<StepOutline>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StepOutline {
    pub table: String,
    /// By column. If there are any, a row without one cannot be a hit.
    pub needles: Option<BTreeMap<String, BTreeSet<String>>>,
}

/// It is planned when it is first used as a [`Plan`].
pub struct Planned {
    pub outline: Outline,
    /// Hits that one plan has kept fit another only if this is the same. A built-in rule's never changes.
    pub shape: Option<Shape>,
    plan: LazyLock<Plan, Box<dyn FnOnce() -> Plan + Send>>,
}

impl Outline {
    pub fn of(plan: &Plan) -> Self {
        let step = |step: &super::Step| {
            let needles = step.needles.as_ref().map(|needles| {
                let mut columns = BTreeMap::<_, BTreeSet<_>>::new();
                for needle in needles.iter().cloned() {
                    columns.entry(needle.column).or_default().insert(needle.text);
                }
                columns
            });
            StepOutline { table: step.table.name.to_owned(), needles }
        };
        let (mode, steps) = (plan.mode.name().to_owned(), plan.steps.iter().map(step).collect());
        Self { mode, reads_content: plan.reads_content(), steps }
    }

    /// By the version of each one's rule.
    pub fn of_pack() -> HashMap<String, Self> {
        let read = |line| serde_json::from_str(line).expect("it is generated");
        OF_PACK.lines().map(read).map(|(_, version, it): (&str, _, _)| (version, it)).collect()
    }

    pub fn line(&self, id: &str, version: &str) -> String {
        serde_json::to_string(&(id, version, self)).expect("it is plain data") + "\n"
    }
}

impl Planned {
    pub fn already(plan: Plan) -> Self {
        let shape = Some(plan.shape());
        Self { shape, ..Self::later(Outline::of(&plan), || plan) }
    }

    pub fn later(outline: Outline, plan: impl FnOnce() -> Plan + Send + 'static) -> Self {
        Self { outline, shape: None, plan: LazyLock::new(Box::new(plan)) }
    }
}

impl Deref for Planned {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}
