//! The rows in the order of their commits, wherever flushes and compaction have put them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::TimestampNanosecondType;
use porthole_schema::{Cells, SessionId, Stamped, Table};

use crate::catalogue::{Catalogue, NAMES};
use crate::excerpt::{Choice, Excerpt, Sieve};
use crate::file::{Part, Place, Positions};
use crate::state::{Passing, State};
use crate::wal::Segment;
use crate::{Result, Snapshot, Store, Stored, placing};

/// Any number of readers can share one.
pub struct Tail(Source);

enum Source {
    Store(Arc<Store>, Box<Mutex<Followed>>),
    Snapshot(Snapshot),
    /// With its last snapshot, and when it is worth looking again.
    Fleet(Box<Store>, Mutex<Option<(Arc<Snapshot>, Instant)>>),
}

const LOOK_AT_BUCKET_EVERY: Duration = Duration::from_millis(500);
/// On a large fleet, looking takes no more than one part in this many of a core.
const REST_PER_LOOK: u32 = 4;

#[derive(Default)]
struct Followed {
    catalogue: Catalogue,
    /// What its file was like when it was last read.
    looked: Option<[i64; 4]>,
}

/// How far a store has come.
pub struct Front {
    /// The name that only this store and its copies have.
    pub origin: String,
    pub position: i64,
    /// Of its last commit or signature.
    pub time: i64,
    pub passings: Vec<Passing>,
}

/// Some of a table's rows, from all over a range.
pub struct Specimen {
    /// How many the range has.
    pub rows: u64,
    pub batches: Stamped,
}

impl Store {
    /// It makes the store if need be.
    pub fn tail(&self) -> Result<Tail> {
        if self.fleet.is_some() {
            return Ok(Tail(Source::Fleet(self.clone().into(), Mutex::default())));
        }
        self.create_and_say()?;
        self.recover()?;
        Ok(Tail(Source::Store(Arc::new(self.clone()), Box::default())))
    }
}

impl From<Snapshot> for Tail {
    fn from(snapshot: Snapshot) -> Self {
        Self(Source::Snapshot(snapshot))
    }
}

fn lock(followed: &Mutex<Followed>) -> MutexGuard<'_, Followed> {
    followed.lock().expect("no holder panics")
}

impl Followed {
    /// Gives the store's lock.
    fn catch_up(&mut self, store: &Store) -> Result<File> {
        let lock = store.lock_with(File::lock_shared)?;
        self.looked = None;
        self.catalogue.catch_up(store)?;
        self.looked = look(store);
        Ok(lock)
    }
}

fn look(store: &Store) -> Option<[i64; 4]> {
    let about = store.root.join(NAMES[0]).metadata().ok()?;
    Some([about.ino() as i64, about.len() as i64, about.mtime(), about.mtime_nsec()])
}

/// Unless it `must_be_fresh`, the last snapshot stands in while the bucket is away.
fn newest(
    store: &Store,
    last: &Mutex<Option<(Arc<Snapshot>, Instant)>>,
    must_be_fresh: bool,
) -> Result<Arc<Snapshot>> {
    let lock = || last.lock().expect("no holder panics");
    let known = lock().as_mut().filter(|_| !must_be_fresh).map(|(known, due)| {
        // Meanwhile the others go on with this one.
        let is_due = Instant::now() >= *due;
        *due = if is_due { Instant::now() + Duration::from_secs(60) } else { *due };
        (known.clone(), is_due)
    });
    let start = Instant::now();
    let looked = match known {
        Some((known, false)) => return Ok(known),
        Some((known, true)) => store
            .snapshot()
            .map(Arc::new)
            .or_else(|it| if it.is_outage() { Ok(known) } else { Err(it) }),
        None => store.snapshot().map(Arc::new),
    };
    let (mut last, due) = (
        lock(),
        Instant::now()
            + LOOK_AT_BUCKET_EVERY
                .max(start.elapsed() * REST_PER_LOOK)
                .min(Duration::from_secs(10)),
    );
    let all = last.take().map(|it| it.0).into_iter().chain(looked.as_ref().ok().cloned());
    *last = all.max_by_key(|it| it.state.last_position).map(|it| (it, due));
    looked.map(|own| last.as_ref().map_or(own, |it| it.0.clone()))
}

impl Tail {
    /// A reader that must have all that there is calls this first. It fails if the bucket is away.
    pub fn catch_up(&self) -> Result<()> {
        if let Source::Fleet(store, last) = &self.0 {
            newest(store, last, true).map(drop)
        } else {
            Ok(())
        }
    }

    /// The last commit whose rows it may lack, since they have gone to a bucket.
    pub fn offloaded_through(&self) -> Result<i64> {
        if let Source::Store(store, _) = &self.0 { store.offloaded_through() } else { Ok(0) }
    }

    fn origin(&self, state: &State) -> String {
        let fleet = if let Source::Fleet(_, last) = &self.0 {
            last.lock().expect("no holder panics").clone()
        } else {
            None
        };
        let of_fleet = fleet.and_then(|it| Some(it.0.fleet.as_ref()?.1.fleet.clone()));
        of_fleet.or_else(|| Some(state.keys.current()?.origin().to_owned())).unwrap_or_default()
    }

    /// It takes no lock while nothing changes.
    fn with_state<T>(&self, read: impl FnOnce(&State) -> T) -> Result<T> {
        match &self.0 {
            Source::Snapshot(snapshot) => Ok(read(&snapshot.state)),
            Source::Fleet(store, last) => Ok(read(&newest(store, last, false)?.state)),
            Source::Store(store, followed) => {
                let mut followed = lock(followed);
                if followed.looked.is_none() || followed.looked != look(store) {
                    followed.catch_up(store)?;
                }
                Ok(read(&followed.catalogue.state))
            }
        }
    }

    pub fn front(&self) -> Result<Front> {
        let files =
            if let Source::Snapshot(snapshot) = &self.0 { &snapshot.files[..] } else { &[] };
        self.with_state(|state| Front {
            origin: self.origin(state),
            position: files
                .iter()
                .map(|it| it.file.positions.last)
                .fold(state.last_position, i64::max),
            time: state.last_time,
            passings: state.passings.clone(),
        })
    }

    fn excerpt(
        &self,
        positions: Positions,
        mut wants: impl FnMut(&str, &Part) -> bool,
    ) -> Result<Excerpt> {
        let choice = &mut Choice { positions, wants: &mut wants };
        let (store, followed) = match &self.0 {
            Source::Snapshot(snapshot) => return snapshot.excerpt(None, choice),
            Source::Fleet(store, last) => return newest(store, last, false)?.excerpt(None, choice),
            Source::Store(store, followed) => (store, followed),
        };
        let (mut excerpt, mut followed) = (Excerpt::default(), lock(followed));
        excerpt.reading = Some(Arc::new(placing::keep_retired(store)?));
        let store_lock = followed.catch_up(store)?;
        let state = &followed.catalogue.state;
        for (id, log) in &state.logs {
            excerpt.add_log(choice, &log.commits, || Segment::open(store, id).map(Arc::new))?;
        }
        drop(store_lock);
        for file in state.files.values() {
            let stored = || Stored { file: file.clone(), place: Place::Store(store.clone()) };
            excerpt.add_file(state, choice, file, stored);
        }
        Ok(excerpt)
    }

    /// The rows of some commits, in no order. `None` if they are several, and take more than `limit` bytes.
    pub fn rows(
        &self,
        positions: Positions,
        tables: &[&Table],
        limit: usize,
    ) -> Result<Option<(Stamped, usize)>> {
        let excerpt = self.excerpt(positions, |name, _| tables.iter().any(|it| it.name == name))?;
        let sieve = Sieve("position", Arc::new(move |it| positions.meets(Positions::at(it))));
        let (mut rows, mut bytes) = (Stamped::new(), 0);
        for read in excerpt.read(None, Some(sieve)) {
            let (table, batch) = read?;
            bytes += size(&batch);
            if bytes > limit && positions.first < positions.last {
                return Ok(None);
            }
            rows.push((table, batch));
        }
        Ok(Some((rows, bytes)))
    }

    /// Those of these rows that are still kept, and that were committed by `until`.
    pub fn rows_at(
        &self,
        wanted: &BTreeMap<SessionId, BTreeSet<i64>>,
        only: Option<&Table>,
        until: i64,
    ) -> Result<Stamped> {
        let starts = |state: &State| {
            wanted.keys().filter_map(|id| Some(state.sessions.get(id)?.first_position)).min()
        };
        let first = match &self.0 {
            Source::Snapshot(snapshot) if !snapshot.state.shelved.is_empty() => {
                let found = Result::<Vec<_>>::from_iter(
                    wanted.keys().map(|id| snapshot.session(id.as_str())),
                )?;
                found.into_iter().flatten().map(|it| it.first_position).min()
            }
            _ => self.with_state(starts)?,
        };
        let Some(first) = first else { return Ok(Stamped::new()) };
        let excerpt = self.excerpt(Positions { first, last: until }, |name, part| {
            only.is_none_or(|it| it.name == name)
                && wanted.get(&part.session).is_some_and(|seqs| {
                    seqs.range(part.first_seq..).next().is_some_and(|seq| *seq <= part.last_seq)
                })
        })?;
        let seqs = HashSet::<i64>::from_iter(wanted.values().flatten().copied());
        let exact = |(table, batch): (&'static Table, RecordBatch)| {
            let (sessions, seqs) = (Cells(&batch).texts("session_id"), Cells(&batch).seqs());
            let is_wanted = |(row, seq)| Some(wanted.get(sessions(row)?)?.contains(seq));
            let kept = BooleanArray::from_iter(seqs.iter().enumerate().map(is_wanted));
            (table, filter_record_batch(&batch, &kept).expect("a flag for each row"))
        };
        let sieve = Sieve("seq", Arc::new(move |it| seqs.contains(&it)));
        excerpt.read(None, Some(sieve)).map(|read| read.map(exact)).collect()
    }

    /// The position and time of the first commit from `time` on that still has rows.
    pub fn first_since(&self, time: i64) -> Result<Option<(i64, i64)>> {
        let mut last = i64::MAX;
        self.excerpt(Positions::ALL, |_, part| {
            last = if part.recorded_until >= time { last.min(part.positions.last) } else { last };
            false
        })?;
        let excerpt = self
            .excerpt(Positions { last, ..Positions::ALL }, |_, part| part.recorded_until >= time)?;
        let mut first = None;
        for read in excerpt.read(Some(vec!["position".into(), "recorded_at".into()]), None) {
            let (_, batch) = read?;
            let times = batch["recorded_at"].as_primitive::<TimestampNanosecondType>().values();
            let positions = Cells(&batch).ints("position");
            let since = times.iter().enumerate().filter(|it| *it.1 >= time);
            first = since.filter_map(|(row, at)| Some((positions(row)?, *at))).chain(first).min();
        }
        Ok(first)
    }

    /// It has `about` so many rows, from parts at even steps.
    pub fn specimen(&self, table: &Table, first: i64, about: u64) -> Result<Specimen> {
        const FEWEST_PARTS: u64 = 8;
        const BYTES_LIMIT: usize = 64 << 20;
        let (positions, mut rows, mut parts) = (Positions { first, ..Positions::ALL }, 0, 0);
        self.excerpt(positions, |name, part| {
            if name == table.name {
                let Positions { first: start, last } = part.positions;
                let within = (last - first.max(start) + 1) as f64 / (last - start + 1) as f64;
                (rows, parts) = (rows + (part.rows as f64 * within) as u64, parts + 1);
            }
            false
        })?;
        let (step, mut seen) = ((rows / about).min(parts / FEWEST_PARTS).max(1), 0u64);
        let excerpt = self.excerpt(positions, |name, _| {
            seen += u64::from(name == table.name);
            name == table.name && seen.is_multiple_of(step)
        })?;
        let stride = (rows / step / about).max(1);
        // Scattered, since a workload's rows can repeat at any stride.
        let is_drawn = move |seq: i64| u64::from(crc32fast::hash(&seq.to_le_bytes())) % stride == 0;
        let sieve = match stride {
            1 => Sieve("position", Arc::new(move |it| it >= first)),
            _ => Sieve("seq", Arc::new(is_drawn)),
        };
        let (mut batches, mut bytes) = (Stamped::new(), 0);
        for read in excerpt.read(None, Some(sieve)) {
            let (table, batch) = read?;
            bytes += size(&batch);
            batches.push((table, batch));
            if bytes > BYTES_LIMIT {
                break;
            }
        }
        let is_whole = step * stride == 1 && bytes <= BYTES_LIMIT;
        let read = batches.iter().map(|it| it.1.num_rows() as u64).sum();
        Ok(Specimen { rows: if is_whole { read } else { rows }, batches })
    }
}

/// A log's columns share one buffer, which each would otherwise count whole.
fn size(batch: &RecordBatch) -> usize {
    batch.columns().iter().flat_map(|it| it.to_data().get_slice_memory_size()).sum()
}
