//! What is known of each session, and where its rows are. The index is the sum of its changes, in
//! their order, and adding the last of them again alters nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chrono::NaiveDate;
use porthole_ledger::Digest;
use porthole_schema::SessionId;
use serde::{Deserialize, Serialize};

use super::objects::ObjectId;
use super::{Decree, Ruling, Signed};
use crate::Session;
use crate::file::Positions;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Index {
    pub objects: BTreeMap<ObjectId, Object>,
    pub records: BTreeMap<SessionId, Record>,
}

/// A Parquet file, with rows of one host, table and date.
#[derive(Clone, Serialize, Deserialize)]
pub struct Object {
    pub host: usize,
    pub table: String,
    pub date: NaiveDate,
    pub bytes: u64,
    pub digest: Digest,
    /// If so, compaction leaves it.
    pub is_full: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    /// What each host's catalogue says of it. One recorded it, and others may have added rows.
    pub books: Vec<(usize, Session)>,
    pub decrees: Vec<Signed<Decree>>,
    /// In order of their objects and offsets.
    pub parts: Vec<Placed>,
    /// Objects that no longer count.
    pub dropped: BTreeSet<ObjectId>,
}

/// A part, as its host sealed it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Placed {
    pub object: ObjectId,
    /// The rows before it.
    pub offset: u64,
    pub first_seq: i64,
    pub last_seq: i64,
    pub rows: u64,
    pub recorded_until: i64,
    pub positions: Positions,
    /// Added to its host's positions, this gives the fleet's.
    pub shift: i64,
}

impl Record {
    /// The host that recorded it.
    pub fn owner(&self) -> Option<&(usize, Session)> {
        self.books.iter().find(|it| !it.1.is_annex)
    }

    /// As the fleet has it.
    pub fn session(&self) -> Option<Session> {
        let mut session = self.owner()?.1.clone();
        session.number = session.started_at as u64;
        for decree in self.decrees.iter().filter_map(Signed::claimed) {
            match decree.ruling {
                Ruling::Hold(held) => session.held = held,
                Ruling::Erase | Ruling::Expire { whole: true, .. } => session.salt = None,
                Ruling::Expire { tables, .. } => Ruling::widen(&mut session.expired, &tables),
            }
        }
        Some(session)
    }

    fn absorb(&mut self, later: Self) {
        for (host, mut new) in later.books {
            match self.books.iter_mut().find(|it| it.0 == host) {
                None => self.books.push((host, new)),
                Some((_, old)) => {
                    new.last_seq = new.last_seq.max(old.last_seq);
                    new.first_position = new.first_position.min(old.first_position);
                    *old = new;
                }
            }
        }
        for decree in later.decrees {
            if !self.decrees.contains(&decree) {
                self.decrees.push(decree);
            }
        }
        self.dropped.extend(later.dropped);
        self.parts.extend(later.parts);
        self.parts.retain(|it| !self.dropped.contains(&it.object));
        self.parts.sort_by_key(|it| (it.object, it.offset));
        self.parts.dedup_by_key(|it| (it.object, it.offset));
        if !self.decrees.is_empty() && self.session().is_some_and(|it| it.is_erased()) {
            self.books.iter_mut().for_each(|it| it.1.salt = None);
        }
    }
}

impl Index {
    pub fn record(&mut self, id: &SessionId) -> &mut Record {
        self.records.entry(id.clone()).or_default()
    }

    pub fn absorb(&mut self, later: Self) {
        self.objects.extend(later.objects);
        for (id, record) in later.records {
            self.records.entry(id).or_default().absorb(record);
        }
    }

    pub fn shifted(mut self, by: i64) -> Self {
        for record in self.records.values_mut() {
            record.parts.iter_mut().for_each(|it| it.shift = it.shift.saturating_add(by));
            for (_, book) in &mut record.books {
                book.first_position = book.first_position.saturating_add(by);
            }
        }
        self
    }

    /// Forgets the objects that no part is in. If it `is_whole`, nothing earlier is left to drop.
    pub fn settle(&mut self, is_whole: bool) {
        let parts = self.records.values().flat_map(|it| &it.parts);
        let used = HashSet::<ObjectId>::from_iter(parts.map(|it| it.object));
        self.objects.retain(|id, _| used.contains(id));
        self.records.values_mut().filter(|_| is_whole).for_each(|it| it.dropped.clear());
    }

    /// Each has about the same number of parts, and a range of sessions.
    pub fn split(self, pieces: usize) -> Vec<Self> {
        let weight = |record: &Record| 1 + record.parts.len() + record.dropped.len();
        let share = self.records.values().map(weight).sum::<usize>().div_ceil(pieces);
        let (mut all, mut filled) = (Vec::<Self>::new(), share);
        for (id, record) in self.records {
            if filled >= share {
                all.push(Self::default());
                filled = 0;
            }
            filled += weight(&record);
            let piece = all.last_mut().expect("one was just added");
            for id in record.parts.iter().map(|it| it.object) {
                if let Some(object) = self.objects.get(&id) {
                    piece.objects.entry(id).or_insert_with(|| object.clone());
                }
            }
            piece.records.insert(id, record);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Parts = Vec<(ObjectId, i64)>;

    fn places(mut index: Index) -> Vec<(SessionId, i64, Parts)> {
        index.settle(true);
        let place = |(id, it): (SessionId, Record)| {
            (
                id,
                it.books[0].1.last_seq,
                it.parts.iter().map(|it| (it.object, it.first_seq)).collect(),
            )
        };
        index.records.into_iter().map(place).collect()
    }

    fn sum(changes: &[Index]) -> Index {
        let mut sum = Index::default();
        changes.iter().for_each(|it| sum.absorb(it.clone()));
        sum
    }

    /// An upload, or a rewrite of all that one session has.
    fn change(random: &mut fastrand::Rng, so_far: &Index, seq: i64) -> Index {
        let (mut change, id, object) =
            (Index::default(), SessionId::from(&*random.u8(..6).to_string()), ObjectId::new(seq));
        let record = change.record(&id);
        match so_far.records.get(&id).filter(|_| random.bool()) {
            Some(old) => {
                record.dropped = old.parts.iter().map(|it| it.object).collect();
                record.parts = (0..)
                    .zip(&old.parts)
                    .map(|(offset, it)| Placed { object, offset, ..it.clone() })
                    .collect();
            }
            None => {
                record.books.push((0, Session { last_seq: seq, ..Session::default() }));
                let positions = Positions::at(seq);
                record.parts.push(Placed {
                    object,
                    offset: 0,
                    first_seq: seq,
                    last_seq: seq,
                    rows: 1,
                    recorded_until: 0,
                    positions,
                    shift: 0,
                });
            }
        }
        change
    }

    #[test]
    fn merging_splitting_and_repeating_changes_leaves_their_sum() {
        for seed in 0..200 {
            let (mut random, mut changes) = (fastrand::Rng::with_seed(seed), Vec::new());
            for seq in 1..=30 {
                changes.push(change(&mut random, &sum(&changes), seq));
            }
            // The first segment and the second overlap, as when two hosts merge at once.
            let mut cuts = [random.usize(..30), random.usize(..30), random.usize(..30)];
            cuts.sort_unstable();
            let (mut first, mut second) =
                (sum(&changes[..cuts[1]]), sum(&changes[cuts[0]..cuts[2]]));
            first.settle(true);
            second.settle(false);
            let segments =
                [first.split(random.usize(1..5)), second.split(3), changes[cuts[2]..].to_vec()]
                    .concat();
            assert!(places(sum(&segments)) == places(sum(&changes)), "seed {seed}");
        }
    }
}
