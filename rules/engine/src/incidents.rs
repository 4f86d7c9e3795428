//! Which findings share a cause. A finding's row never changes, so it joins the oldest incident
//! that it has a cause in common with, and incidents never merge.

use std::collections::HashMap;
use std::sync::Arc;

use crate::hits::Cited;

/// A long-lived agent is an ancestor of everything, so kinship counts only for a while.
const KINSHIP_NS: i64 = 10 * 60 * 1_000_000_000;

#[derive(PartialEq, Eq, Hash)]
enum Cause {
    Row(i64),
    Process(Arc<str>),
    /// A rule, and the program that it fired on.
    Habit(String, Option<String>),
}

#[derive(Default)]
pub struct Incidents {
    ids: Vec<String>,
    /// A place in `ids`, and when the cause was last seen.
    causes: HashMap<Cause, (usize, i64)>,
}

impl Incidents {
    /// The id of a finding's incident. That is `settled`, if it is stored already, and `fresh` if it is the first.
    pub fn join(
        &mut self,
        rule: &str,
        evidence: &[Cited],
        ancestors: Vec<Arc<str>>,
        settled: Option<&str>,
        fresh: String,
    ) -> String {
        let last = &evidence[evidence.len() - 1];
        let processes = evidence
            .iter()
            .filter_map(|row| Some(Cause::Process(row.process_id.as_deref()?.into())));
        let mut own =
            Vec::from_iter(evidence.iter().map(|row| Cause::Row(row.seq)).chain(processes));
        own.push(Cause::Habit(rule.to_owned(), last.exe.clone()));
        let inherited = Vec::from_iter(ancestors.into_iter().map(Cause::Process));
        let shared = own.iter().chain(&inherited).filter_map(|cause| {
            let &(incident, seen) = self.causes.get(cause)?;
            (matches!(cause, Cause::Row(_)) || last.ts.saturating_sub(seen) <= KINSHIP_NS)
                .then_some(incident)
        });
        let known = match settled {
            Some(id) => self.ids.iter().position(|known| known == id),
            None => shared.min(),
        };
        let incident = known.unwrap_or_else(|| {
            self.ids.push(settled.map_or(fresh, str::to_owned));
            self.ids.len() - 1
        });
        self.causes.extend(own.into_iter().map(|cause| (cause, (incident, last.ts))));
        self.ids[incident].clone()
    }
}
