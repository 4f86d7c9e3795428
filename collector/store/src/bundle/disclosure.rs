//! Which of a ledger's entries a bundle shows, and which of those it shows whole.

use std::collections::HashSet;

use porthole_ledger::{Body, Checkpoint, Entry, Kind, Seal, Tree};
use porthole_schema::SessionId;

use super::Selection;
use super::export::Choice;
use crate::state::State;
use crate::{Result, Session};

/// A bundle shows at least this many entries, so that it can be set beside any recent checkpoint.
const RECENT_ENTRIES: u64 = if cfg!(test) { 2 } else { 4096 };

#[derive(Default)]
pub struct Disclosure {
    /// Stands for the entries before `lines`.
    pub prefix: Tree,
    pub lines: String,
    /// The `seq` of each action that is shown.
    pub actions: HashSet<i64>,
}

fn seal_in(entry: &Entry) -> Option<Seal> {
    let Body::Json(body) = &entry.body else { return None };
    serde_json::from_str(body).ok()
}

impl Disclosure {
    /// A host `of_fleet` also shows its pulses, and what it did to other hosts' sessions.
    pub fn of<I: Iterator<Item = Result<Entry>>>(
        state: &State,
        selection: &Selection,
        choice: &Choice,
        reaching: Option<&Checkpoint>,
        of_fleet: bool,
        entries: impl Fn() -> Result<I>,
    ) -> Result<Self> {
        let numbers = |is_so: &dyn Fn(&SessionId, &Session) -> bool| {
            HashSet::<u64>::from_iter(
                state.sessions.iter().filter(|it| is_so(it.0, it.1)).map(|it| it.1.number),
            )
        };
        let drawn = numbers(&|id, _| choice.drawn.contains(id));
        // Or it could not be told from a session that was left out.
        let is_annex_in_range = |it: &Session| {
            it.is_annex && selection.whole_range && selection.spans(it.started_at, it.ended_at)
        };
        let started = numbers(&|id, it| choice.population.contains(id) || is_annex_in_range(it));
        let is_about_drawn = |entry: &Entry| {
            let is_note = of_fleet && entry.kind == Kind::Note;
            is_note
                && seal_in(entry)
                    .and_then(|it| it.about)
                    .is_some_and(|it| choice.drawn.contains(&*it))
        };

        let (mut of_range, mut last_pulse, mut first_note) =
            (selection.whole_range.then_some(0), None, None);
        for (index, entry) in (0..).zip(entries()?) {
            let entry = entry?;
            if selection.whole_range && Some(entry.time) < selection.since {
                of_range = Some(entry.oldest_open.min(index));
                last_pulse =
                    (of_fleet && entry.kind == Kind::Pulse).then_some(index).or(last_pulse);
            } else if !of_fleet {
                break;
            }
            first_note = first_note.or_else(|| is_about_drawn(&entry).then_some(index));
        }
        let needed =
            [of_range, last_pulse, first_note, reaching.map(|it| it.size)].into_iter().flatten();
        let first = needed
            .chain(started.iter().copied())
            .fold(state.head.tree.size().saturating_sub(RECENT_ENTRIES), u64::min);

        let mut shown = Self::default();
        for entry in entries()? {
            let entry = entry?;
            let shown_for = if entry.kind == Kind::Start { &started } else { &drawn };
            if shown.prefix.size() < first {
                shown.prefix.push(&entry.leaf());
            } else if entry.session.is_some_and(|it| shown_for.contains(&it))
                || is_about_drawn(&entry)
                || (of_fleet && entry.kind == Kind::Pulse)
            {
                shown.lines += &format!("{entry}\n");
                shown.actions.extend(
                    seal_in(&entry)
                        .filter(|it| it.session_id == SessionId::STORE)
                        .map(|it| it.first_seq),
                );
            } else {
                shown.lines += &format!("{}\n", entry.withheld());
            }
        }
        Ok(shown)
    }
}
