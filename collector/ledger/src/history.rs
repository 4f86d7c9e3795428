//! What a run of entries adds up to. It refuses an entry that no honest writer could have made.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::de::DeserializeOwned;

use crate::{
    Body, Digest, Entry, FileDigests, Invalid, Kind, Mark, Pulse, Result, Seal, Tree, invalid,
};

#[derive(Default)]
pub struct History {
    pub tree: Tree,
    /// The index of the first entry that was shown.
    pub first: u64,
    /// By the index of its `Start`.
    pub sessions: BTreeMap<u64, Life>,
    /// Each seal over `actions`, with the session that it is about.
    pub actions: Vec<(Option<u64>, Seal)>,
    pub files: HashSet<Digest>,
    /// When the next pulse is due.
    pub promised: Option<i64>,
    /// The times of the entries on each side of a pulse that never came.
    pub silences: Vec<(i64, i64)>,
    /// The last pulse: its time, and when the next was due.
    pulse: Option<(i64, Option<i64>)>,
    downtime: Vec<Downtime>,
    /// Each entry's `time` and `oldest_open`.
    timeline: Vec<(i64, u64)>,
    open: BTreeSet<u64>,
    ids: HashSet<String>,
}

/// A time between two pulses in which no `serve` was known to run.
#[derive(Clone, Copy)]
pub struct Downtime {
    pub from: i64,
    /// `None` if it has not ended.
    pub until: Option<i64>,
    pub was_stopped: bool,
}

/// What the ledger says of one session.
#[derive(Default)]
pub struct Life {
    /// `None` if its `Start` was withheld.
    pub id: Option<String>,
    pub started_at: i64,
    pub ended_at: Option<i64>,
    /// The rows that it had when it ended.
    pub rows_at_end: i64,
    pub seals: Vec<Seal>,
    /// How many entries about it were withheld.
    pub withheld: u64,
    pub is_annex: bool,
    pub held: bool,
    pub erased: bool,
    pub expired: BTreeMap<String, i64>,
}

impl Life {
    /// Whether a tombstone covers a table's rows under a seal.
    pub fn has_removed(&self, table: &str, seal: &Seal) -> bool {
        self.erased || self.expired.get(table).is_some_and(|&through| seal.last_seq <= through)
    }
}

fn read<T: DeserializeOwned>(body: &Body) -> Result<Option<T>> {
    let Body::Json(text) = body else { return Ok(None) };
    serde_json::from_str(text).map_err(|error| Invalid(format!("its body is wrong: {error}")))
}

fn read_seal(body: &Body) -> Result<Option<Seal>> {
    match read::<Seal>(body)? {
        Some(seal)
            if !(1..=seal.last_seq).contains(&seal.first_seq) || seal.last_seq >= 1 << 62 =>
        {
            invalid("its range of rows is impossible")
        }
        seal => Ok(seal),
    }
}

impl History {
    /// Goes on from entries that are known only by their hashes.
    pub fn after(prefix: Tree) -> Result<Self> {
        if !prefix.is_well_formed() {
            return invalid("the hashes of the earlier entries do not fit their number");
        }
        Ok(Self { first: prefix.size(), tree: prefix, ..Self::default() })
    }

    /// The entry is in the tree afterwards, even if it is refused.
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        let (index, before) = (self.tree.size(), self.last_time());
        self.tree.push(&entry.leaf());
        self.timeline.push((entry.time, entry.oldest_open));
        if self.promised.take_if(|due| *due < entry.time).is_some() {
            self.silences.extend(before.map(|before| (before, entry.time)));
        }
        self.interpret(index, entry)?;
        if before > Some(entry.time) {
            return invalid("its time is before that of the last entry");
        }
        if entry.oldest_open > self.open.first().copied().unwrap_or(index + 1) {
            return invalid("it passes over a session that is open");
        }
        Ok(())
    }

    fn interpret(&mut self, index: u64, entry: &Entry) -> Result<()> {
        let Entry { kind, session, time, ref body, .. } = *entry;
        match (kind, session) {
            (Kind::Start, Some(number)) if number == index => {
                let mark = read::<Mark>(body)?;
                let (is_annex, id) =
                    (mark.as_ref().is_some_and(|it| it.annex), mark.map(|it| it.session_id));
                if id.as_ref().is_some_and(|id| id == "store" || !self.ids.insert(id.clone())) {
                    return invalid("it starts a session under an id that is taken");
                }
                self.sessions
                    .insert(index, Life { id, is_annex, started_at: time, ..Life::default() });
                self.open.insert(index);
            }
            (Kind::Files, None) => {
                self.files.extend(read::<FileDigests>(body)?.into_iter().flat_map(|it| it.blake3));
            }
            (Kind::Note, None) => self.actions.extend(read_seal(body)?.map(|seal| (None, seal))),
            (Kind::Pulse, None) => self.hear(time, read(body)?),
            (Kind::Start | Kind::Files | Kind::Pulse, _) | (_, None) => {
                return invalid("it names no fit session");
            }
            (_, Some(number)) if number < self.first => {}
            (_, Some(number)) => self.extend_life(number, entry)?,
        }
        Ok(())
    }

    fn hear(&mut self, time: i64, pulse: Option<Pulse>) {
        let down = self.down_at(time, pulse.as_ref().is_some_and(|it| it.first));
        self.downtime.extend(down.map(|it| Downtime { until: Some(time), ..it }));
        self.promised = pulse.as_ref().and_then(|it| it.next_by);
        self.pulse = pulse.map(|it| (time, it.next_by));
    }

    fn down_at(&self, time: i64, has_restarted: bool) -> Option<Downtime> {
        let (from, due) = self.pulse?;
        (has_restarted || due < Some(time)).then_some(Downtime {
            from,
            until: None,
            was_stopped: due.is_none(),
        })
    }

    /// As it is known at `now`.
    pub fn downtime(&self, now: i64) -> impl Iterator<Item = Downtime> {
        self.downtime.iter().copied().chain(self.down_at(now, false))
    }

    pub fn has_served(&self) -> bool {
        self.pulse.is_some()
    }

    fn extend_life(&mut self, number: u64, entry: &Entry) -> Result<()> {
        let Some(life) = self.sessions.get_mut(&number) else {
            return invalid("it is about a session that never started");
        };
        life.withheld += u64::from(matches!(entry.body, Body::Withheld(_)));
        if entry.kind == Kind::End {
            if !self.open.remove(&number) {
                return invalid("it ends a session for a second time");
            }
            life.ended_at = Some(entry.time);
            life.rows_at_end = read::<Mark>(&entry.body)?.map_or(0, |mark| mark.last_seq);
            return Ok(());
        }
        let seal = read_seal(&entry.body)?;
        match entry.kind {
            Kind::Rows
                if seal.as_ref().is_some_and(|it| Some(&it.session_id) != life.id.as_ref()) =>
            {
                return invalid("it seals the rows of another session");
            }
            Kind::Rows => {
                // Most sessions have one.
                life.seals.reserve_exact(life.seals.is_empty().into());
                life.seals.extend(seal);
                return Ok(());
            }
            Kind::Hold | Kind::Release => life.held = entry.kind == Kind::Hold,
            Kind::Expire | Kind::Erase if life.held => return invalid("it removes rows on hold"),
            Kind::Expire => life.expired.extend(seal.iter().flat_map(|seal| seal.expired.clone())),
            Kind::Erase => life.erased = true,
            _ => {}
        }
        self.actions.extend(seal.map(|seal| (Some(number), seal)));
        Ok(())
    }

    /// As it was last set.
    pub fn retention(&self) -> Option<&str> {
        self.actions.iter().rev().find_map(|(_, seal)| seal.retention.as_deref())
    }

    pub fn last_time(&self) -> Option<i64> {
        self.timeline.last().map(|last| last.0)
    }

    /// An index that no session which was open at `since`, or started later, comes before. It is
    /// that of an entry which says so, or earlier.
    pub fn start_of(&self, since: Option<i64>) -> u64 {
        let earlier = self.timeline.partition_point(|&(time, _)| Some(time) < since);
        match earlier.checked_sub(1) {
            Some(last) => self.timeline[last].1.min(self.first + last as u64),
            None => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is an entry's head.
    fn replay(heads: &str) -> Result<History> {
        let mut history = History::default();
        for head in heads.split(", ") {
            history.add(&Entry::parse(format!("{head} {}\n", Digest::default()).as_bytes())?)?;
        }
        Ok(history)
    }

    #[test]
    fn a_range_starts_at_the_oldest_session_that_was_open() {
        let history =
            replay("start 0 10 0, start 1 20 0, end 0 30 1, start 3 40 1, end 1 50 3, end 3 60 6")
                .unwrap();
        let starts =
            [None, Some(10), Some(30), Some(31), Some(51), Some(61)].map(|at| history.start_of(at));
        assert_eq!(starts, [0, 0, 0, 1, 3, 5]);
    }

    #[test]
    fn what_no_honest_writer_makes_is_refused() {
        for (heads, why) in [
            ("start 0 10 0, rows 0 9 0", "its time"),
            ("start 0 10 0, note - 10 1", "passes over"),
            ("start 1 10 0", "no fit session"),
            ("rows 0 10 0", "never started"),
            ("start 0 10 0, end 0 10 2, end 0 10 3", "second time"),
            ("start 0 10 0, end 0 10 2, hold 0 10 3, erase 0 10 4", "on hold"),
            ("start 00 10 0", "not in the form"),
            ("note x 10 0", "not in the form"),
        ] {
            assert!(replay(heads).err().is_some_and(|error| error.0.contains(why)), "{heads}");
        }
    }
}
