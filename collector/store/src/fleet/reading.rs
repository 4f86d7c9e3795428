//! Every host's rows as one snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use porthole_schema::SessionId;

use super::index::{Index, Placed};
use super::manifest::Manifest;
use super::objects::ObjectId;
use super::{ATTEMPTS, Fleet};
use crate::file::{Part, Place, Shift};
use crate::state::State;
use crate::{Blobs, DataFile, Result, Snapshot, Store, Stored};

/// Each host numbers its own rows of a session from 1. Unless it recorded that session, they are
/// shown in a band of this width, by its place in the roster.
const BAND: i64 = 1_000_000_000_000;

/// The bucket at one version of its manifest.
#[derive(Clone)]
pub struct Sight {
    pub manifest: Arc<Manifest>,
    pub index: Arc<Index>,
    pub fleet: Arc<Fleet>,
}

/// A part, with its session and the host that recorded that.
type Owned<'a> = (&'a SessionId, Option<usize>, &'a Placed);

/// The whole index, as it was last read.
pub struct Known {
    manifest: Arc<Manifest>,
    index: Arc<Index>,
    /// Those of its snapshot, once there has been one.
    shown: Option<(Arc<State>, Vec<Arc<DataFile>>)>,
}

/// What is added to the `seq` of a host's rows of a session.
pub fn shift_of(host: usize, owner: Option<usize>) -> i64 {
    if owner == Some(host) { 0 } else { BAND.saturating_mul(host as i64 + 1) }
}

impl Sight {
    fn placed(&self) -> BTreeMap<ObjectId, Vec<Owned<'_>>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (id, record) in &self.index.records {
            let owner = record.owner().map(|it| it.0);
            record
                .parts
                .iter()
                .for_each(|it| all.entry(it.object).or_default().push((id, owner, it)));
        }
        all.values_mut().for_each(|parts| parts.sort_by_key(|it| it.2.offset));
        all
    }

    /// With `is_shifted`, the parts are numbered as the fleet shows them, and otherwise as they were sealed.
    pub fn files(&self, is_shifted: bool) -> Vec<(ObjectId, Stored)> {
        let file = |(id, placed): (ObjectId, Vec<Owned>)| {
            let (object, mut offset) = (self.index.objects.get(&id)?, 0);
            let mut file =
                DataFile::known_as(&object.table, object.name(id), object.bytes, object.digest);
            for (session, owner, it) in placed {
                file.pass_over(it.offset.saturating_sub(offset));
                let Placed { first_seq, last_seq, rows, recorded_until, positions, .. } = *it;
                let part = Part {
                    session: session.clone(),
                    first_seq,
                    last_seq,
                    rows,
                    recorded_until,
                    positions,
                    shift: Shift::NONE,
                };
                let shift = Shift { seq: shift_of(object.host, owner), position: it.shift };
                file.push(if is_shifted { part.shifted(shift) } else { part });
                offset = it.offset.saturating_add(rows);
            }
            Some((id, self.stored(file.into())))
        };
        self.placed().into_iter().filter_map(file).collect()
    }

    fn stored(&self, file: Arc<DataFile>) -> Stored {
        Stored { file, place: Place::Bucket(self.fleet.clone()) }
    }

    /// Without files.
    pub fn state(&self) -> State {
        let (manifest, records) = (&self.manifest, self.index.records.iter());
        State {
            sessions: records.filter_map(|(id, it)| Some((id.clone(), it.session()?))).collect(),
            last_position: manifest.position,
            last_time: manifest.time,
            signed_at: (manifest.version > 0).then_some(manifest.time),
            passings: manifest.passings.clone(),
            ..State::default()
        }
    }

    /// With `only`, just that host's sessions and rows.
    fn show(&self, only: Option<usize>) -> (Arc<State>, Vec<Arc<DataFile>>) {
        let (is_shown, mut state) = (|host| only.is_none_or(|it| it == host), self.state());
        let shown =
            self.files(true).into_iter().filter(|it| is_shown(self.index.objects[&it.0].host));
        let mut files = Vec::from_iter(shown.map(|it| it.1.file));
        files.sort_by_key(|it| it.positions.first);
        if only.is_some() {
            state
                .sessions
                .retain(|id, _| self.index.records[id].owner().is_some_and(|it| is_shown(it.0)));
        }
        (state.into(), files)
    }

    fn for_readers(&self) -> Snapshot {
        self.snapshot_of(self.show(self.fleet.only))
    }

    fn snapshot_of(&self, (state, files): (Arc<State>, Vec<Arc<DataFile>>)) -> Snapshot {
        Snapshot {
            state,
            files: files.into_iter().map(|it| self.stored(it)).collect(),
            blobs: Blobs::of_fleet(self.fleet.clone()),
            fleet: Some((self.fleet.clone(), self.manifest.clone())),
            is_merged: true,
            ..Snapshot::default()
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot_of(self.show(None))
    }
}

impl Store {
    /// With `only`, the index has just those sessions, and costs a few short reads.
    pub(crate) fn sight(&self, only: Option<&BTreeSet<SessionId>>) -> Result<Sight> {
        let fleet = self.fleet()?;
        let mut last = only.is_none().then(|| fleet.last.lock().expect("no holder panics"));
        let mut manifest = self.checked_manifest()?;
        for _ in 0..ATTEMPTS {
            let read = match &mut last {
                Some(last) => fleet.catch_up(last, &manifest),
                None => fleet.sum(&manifest.segments, only).map(Arc::new),
            };
            let error = match read {
                Ok(index) => {
                    return Ok(Sight { manifest: manifest.into(), index, fleet: fleet.clone() });
                }
                Err(error @ crate::Error::Damaged { .. }) => error,
                Err(error) => return Err(error),
            };
            // A segment goes as soon as it has been merged.
            let failed = std::mem::replace(&mut manifest, self.checked_manifest()?);
            if failed
                .segments
                .iter()
                .all(|old| manifest.segments.iter().any(|it| it.body == old.body))
            {
                return Err(error);
            }
        }
        Err(fleet.overtaken())
    }

    pub(crate) fn fleet_snapshot(&self) -> Result<Snapshot> {
        let sight = self.sight(None)?;
        let mut last = sight.fleet.last.lock().expect("no holder panics");
        Ok(match last.as_mut().filter(|it| it.manifest.version == sight.manifest.version) {
            Some(known) => sight.snapshot_of(
                known.shown.get_or_insert_with(|| sight.show(sight.fleet.only)).clone(),
            ),
            None => sight.for_readers(),
        })
    }

    /// A snapshot that has these sessions whole, and perhaps nothing else.
    pub fn snapshot_of(&self, sessions: &BTreeSet<SessionId>) -> Result<Snapshot> {
        match self.fleet {
            Some(_) => self.sight(Some(sessions))?.for_readers().through(&self.view),
            None => self.snapshot(),
        }
    }

    /// The `seq` that the fleet shows for one of this store's own actions.
    pub(crate) fn shown_seq(&self, seq: i64) -> i64 {
        let host =
            self.fleet.as_ref().and(self.membership().ok().flatten()).and_then(|it| it.place);
        seq + host.map_or(0, |it| shift_of(it.1, None))
    }
}

impl Fleet {
    /// Reads only the segments that have changed since the last call.
    fn catch_up(&self, last: &mut Option<Known>, manifest: &Manifest) -> Result<Arc<Index>> {
        last.take_if(|it| {
            it.manifest.fleet != manifest.fleet || it.manifest.version > manifest.version
        });
        let version = last.as_ref().map(|it| it.manifest.version);
        if let Some(known) = last.as_ref().filter(|_| version == Some(manifest.version)) {
            return Ok(known.index.clone());
        }
        let known = manifest.segments.partition_point(|it| Some(it.version) <= version);
        let news = self.sum(&manifest.segments[known..], None)?;
        let mut index = match last.take().filter(|_| known > 0) {
            None => news,
            Some(known) => {
                let mut index = Arc::unwrap_or_clone(known.index);
                index.absorb(news);
                index
            }
        };
        index.settle(true);
        let known = Known { manifest: manifest.clone().into(), index: index.into(), shown: None };
        Ok(last.insert(known).index.clone())
    }
}
