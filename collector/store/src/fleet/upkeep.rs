//! Rewrites the bucket's files, to merge small ones and to leave out what is erased, and removes what no longer counts.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use porthole_schema::now_ns;

use super::index::{Index, Object};
use super::objects::{self, ObjectId, Shelf};
use super::{ATTEMPTS, Sight, decrees, directives, orders, segments, shift_of};
use crate::file::Part;
use crate::state::State;
use crate::{Compaction, Error, Result, Store, Stored, rewrite};

/// A writer has this long to make its objects count, and a reader to finish with replaced ones.
const GRACE_NS: i64 = 3600 * 1_000_000_000;

struct Rewriting<'a> {
    sight: &'a Sight,
    state: State,
    /// The manifest's count, with this one's own.
    rewrites: u64,
    damaged: Vec<Error>,
}

impl<'a> Rewriting<'a> {
    fn new(sight: &'a Sight) -> Self {
        Self { sight, state: sight.state(), rewrites: sight.manifest.rewrites, damaged: Vec::new() }
    }

    fn is_removed(&self, object: &Object, part: &Part) -> bool {
        let owner = self.sight.index.records[&part.session].owner().map(|it| it.0);
        let last_seq = part.last_seq.saturating_add(shift_of(object.host, owner));
        self.state.has_removed_seal(&object.table, &part.session, last_seq)
    }

    /// The chosen files, in groups that can each be merged.
    fn groups(&self, is_chosen: impl Fn(&Object, &Stored) -> bool) -> Vec<Vec<(ObjectId, Stored)>> {
        let mut shelves = BTreeMap::<_, Vec<_>>::new();
        for (id, stored) in self.sight.files(false) {
            let object = &self.sight.index.objects[&id];
            if is_chosen(object, &stored) {
                shelves
                    .entry((object.host, &object.table, object.date))
                    .or_default()
                    .push((id, stored));
            }
        }
        shelves.into_values().flat_map(|it| rewrite::groups(it, |it| it.1.file.bytes)).collect()
    }

    /// Gives the names of the files that it replaced, or `None` if somebody else got in first. It leaves a damaged one.
    fn replace(&mut self, group: Vec<(ObjectId, Stored)>) -> Result<Option<Vec<String>>> {
        let (fleet, index) = (&self.sight.fleet, &self.sight.index);
        let object = &index.objects[&group[0].0];
        let load = |(id, stored): &(ObjectId, Stored)| match stored
            .file
            .parts
            .iter()
            .all(|it| self.is_removed(object, it))
        {
            true => Ok(Ok((*id, stored.clone()))),
            false => match stored.loaded() {
                Err(damage @ Error::Damaged { .. }) => Ok(Err(damage)),
                loaded => loaded.map(|it| Ok((*id, it))),
            },
        };
        let (mut inputs, mut change, mut shifts) = (Vec::new(), Index::default(), HashMap::new());
        for loaded in porthole_bucket::each(&group, load)? {
            loaded.map_or_else(|damage| self.damaged.push(damage), |it| inputs.push(it));
        }
        let ids = HashSet::<ObjectId>::from_iter(inputs.iter().map(|it| it.0));
        for session in BTreeSet::from_iter(inputs.iter().flat_map(|it| it.1.file.sessions())) {
            for part in index.records[session].parts.iter().filter(|it| ids.contains(&it.object)) {
                shifts.insert((session.clone(), part.first_seq), part.shift);
                change.record(session).dropped.insert(part.object);
            }
        }
        if inputs.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let files = Vec::from_iter(inputs.iter().map(|it| &it.1));
        let encoded =
            rewrite::recut(&files, |it| !self.is_removed(object, it), objects::TARGET_BYTES)?;
        let drops_blobs = object.table == "versions"
            && files.iter().flat_map(|it| &it.file.parts).any(|it| self.is_removed(object, it));
        let began = self.sight.manifest.beginning();
        let shelf = Shelf { host: object.host, table: &object.table, date: object.date, began };
        fleet.shelve(
            shelf,
            encoded,
            |it| shifts[&(it.session.clone(), it.first_seq)],
            &mut change,
        )?;
        let made = Vec::from_iter(change.objects.iter().map(|(id, it)| it.name(*id)));
        let body = fleet.stage(change, began)?;
        let changed = fleet.change(|now| {
            let is_current = now.rewrites == self.rewrites
                && began >= now.fence
                && now.fleet == self.sight.manifest.fleet;
            now.add(&body, 0);
            now.rewrites += 1;
            now.blobs.is_sweep_due |= drops_blobs;
            is_current
        })?;
        let Some(changed) = changed else {
            return Ok(fleet.bucket.remove(made.into_iter().chain(body.name())).map(|()| None)?);
        };
        self.rewrites += 1;
        fleet.tidy(&changed, u64::MAX)?;
        Ok(Some(files.iter().map(|it| it.file.path.clone()).collect()))
    }
}

fn extent(index: &Index) -> (usize, u64) {
    (index.objects.len(), index.objects.values().map(|it| it.bytes).sum())
}

impl Store {
    /// Removes the objects that do not count. If it `is_urgent`, it waits for no reader, and writers begin again.
    fn sweep_fleet(&self, is_urgent: bool) -> Result<()> {
        let fleet = self.fleet()?;
        fleet.change(|now| {
            now.fence = now.fence.max(if is_urgent { now.time + 1 } else { now_ns() - GRACE_NS });
            now.version > 1
        })?;
        let Sight { manifest, index, .. } = self.sight(None)?;
        let segments =
            manifest.segments.iter().filter_map(|it| ObjectId::of_name(&it.body.name()?));
        let mail = manifest.roster.iter().flat_map(|it| it.mail.iter().copied());
        let shared = manifest.directives.as_ref().and_then(|it| it.claimed()).unwrap_or_default();
        let used = HashSet::<ObjectId>::from_iter(
            index.objects.keys().copied().chain(segments).chain(mail).chain(shared.objects()),
        );
        let lasting = [objects::FOLDER, segments::FOLDER, decrees::MAIL, directives::FOLDER]
            .map(|it| (it, manifest.fence));
        for (folder, fence) in
            lasting.into_iter().chain(orders::FOLDERS.map(|it| (it, now_ns() - GRACE_NS)))
        {
            let is_unused = |name: &String| {
                ObjectId::of_name(name).is_some_and(|it| it.began < fence && !used.contains(&it))
            };
            fleet.bucket.remove(
                fleet.bucket.list(folder)?.into_iter().map(|it| it.name).filter(is_unused),
            )?;
        }
        Ok(())
    }

    pub(crate) fn compact_fleet(&self) -> Result<Compaction> {
        if self.is_collector()? {
            self.local()
                .compact()?
                .damaged
                .into_iter()
                .for_each(|it| (self.warn)(&format!("one file was left as it is: {it}")));
        }
        self.sweep_fleet(false)?;
        let mut done =
            Compaction { before: extent(&self.sight(None)?.index), ..Compaction::default() };
        match self.purge_fleet(false) {
            Err(unfinished @ Error::Refused(_)) => done.damaged.push(unfinished),
            purged => purged?,
        }
        let sight = self.sight(None)?;
        let mut rewriting = Rewriting::new(&sight);
        let groups = Vec::from_iter(
            rewriting.groups(|it, _| !it.is_full).into_iter().filter(|it| it.len() > 1),
        );
        let _stage = porthole_progress::stage(
            "merging files",
            porthole_progress::Total::Count(groups.len() as u64),
        );
        for group in groups {
            porthole_progress::advance(1);
            // Whoever got in first does the rest.
            if rewriting.replace(group)?.is_none() {
                break;
            }
        }
        done.damaged.append(&mut rewriting.damaged);
        let Sight { manifest, index, fleet } = self.sight(None)?;
        fleet.tidy(&manifest, u64::MAX)?;
        Ok(Compaction { after: extent(&index), ..done })
    }

    /// Removes from the bucket whatever is erased or has expired. It can be done again after a crash at any point.
    pub(super) fn purge_fleet(&self, is_urgent: bool) -> Result<()> {
        let fleet = self.fleet()?;
        'again: for _ in 0..ATTEMPTS {
            let sight = self.sight(None)?;
            let (mut rewriting, seen) = (Rewriting::new(&sight), &sight.manifest);
            let groups = rewriting.groups(|object, it| {
                it.file.parts.iter().any(|it| rewriting.is_removed(object, it))
            });
            if groups.is_empty()
                && seen.purged == seen.decrees
                && !seen.blobs.is_sweep_due
                && !is_urgent
            {
                return Ok(());
            }
            for group in groups {
                let Some(replaced) = rewriting.replace(group)? else {
                    // A compaction stops at this, and a long one would otherwise always get in first.
                    fleet.change(|now| {
                        now.rewrites += 1;
                        true
                    })?;
                    continue 'again;
                };
                fleet.bucket.remove(replaced)?;
            }
            self.forget_baselines(&rewriting.state)?;
            if !fleet.merge_from(&self.checked_manifest()?, 0)? {
                continue;
            }
            self.sweep_fleet(is_urgent)?;
            if let Some(damage) = rewriting.damaged.pop() {
                return Err(Error::Refused(format!(
                    "an erasure is signed, and queries leave out its rows, but some are still in a file: {damage}\n\
                     restore that file and run `porthole compact`, or erase its other sessions too"
                )));
            }
            if fleet.manifest()?.blobs.is_sweep_due {
                self.sweep_fleet_blobs()?;
            }
            return fleet
                .change(|now| std::mem::replace(&mut now.purged, seen.decrees) < seen.decrees)
                .map(drop);
        }
        Err(fleet.overtaken())
    }
}
