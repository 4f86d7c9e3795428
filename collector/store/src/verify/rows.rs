//! Sets the rows that are really in the files beside the seals. It takes a row's place from the
//! row itself, so one that is added or removed throws no blame on its neighbours.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::sync::Mutex;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, TimestampNanosecondType};
use porthole_ledger::{Digest, History, Life, RowHasher, Seal, TableSeal};
use porthole_progress::{self as progress, Total};
use porthole_schema::{SessionId, tables};

use super::{Verdict, counted};
use crate::file::{Part, Place, Positions, Shift};
use crate::{DataFile, Stored, parquet_io};

/// Both are far beyond any file that Porthole writes.
pub const FILE_LIMIT: u64 = 1 << 30;
const ROWS_PER_BYTE_LIMIT: u64 = 1000;
const UNSEALED_RANGES_KEPT: usize = 20;

/// One session's seals, in order.
pub struct Sealed<'a> {
    pub seals: Vec<&'a Seal>,
    salt: Option<Digest>,
    /// `None` for the store's own rows.
    life: Option<&'a Life>,
    pub may_be_absent: bool,
}

/// By session.
pub struct Expected<'a>(pub BTreeMap<&'a str, Sealed<'a>>);

/// What a file really holds.
struct Found {
    file: DataFile,
    /// For each of its parts.
    digests: Vec<Digest>,
    /// Each a session and a range.
    unsealed: Vec<(String, i64, i64)>,
}

/// Which files have each seal's rows of each table. A file is known by its place in their list.
#[derive(Default)]
struct Tally {
    /// The first that has them as they were sealed, by the address of their [`TableSeal`].
    sound: HashMap<usize, usize>,
    /// Any other, by session, first `seq` and table.
    odd: BTreeMap<(String, i64, String), Vec<(usize, TableSeal)>>,
}

fn address(sealed: &TableSeal) -> usize {
    std::ptr::from_ref(sealed).addr()
}

impl<'a> Expected<'a> {
    pub fn new(
        lives: impl Iterator<Item = &'a Life>,
        history: &'a History,
        salt: impl Fn(&str) -> Option<Digest>,
        verdict: &mut Verdict,
    ) -> Self {
        let actions = history.actions.iter().map(|(_, seal)| seal).collect();
        let mut all = BTreeMap::from([(
            SessionId::STORE,
            Sealed { seals: actions, salt: None, life: None, may_be_absent: false },
        )]);
        for life in lives {
            let id = life.id.as_deref().unwrap_or_default();
            all.insert(
                id,
                Sealed {
                    seals: life.seals.iter().collect(),
                    salt: salt(id),
                    life: Some(life),
                    may_be_absent: false,
                },
            );
        }
        for (id, Sealed { seals, .. }) in &mut all {
            seals.sort_by_key(|seal| seal.first_seq);
            for pair in seals.windows(2).filter(|pair| pair[1].first_seq <= pair[0].last_seq) {
                verdict.fault(format!("session {id}: row {} is sealed twice", pair[1].first_seq));
            }
        }
        Self(all)
    }

    /// The rows that were damaged in a log, and so have a seal with nothing under it.
    pub fn lost(&self) -> impl Iterator<Item = String> {
        let kept = self.0.values().filter(|it| !it.life.is_some_and(|life| life.erased));
        kept.flat_map(|it| &it.seals).filter_map(|Seal { session_id, first_seq, last_seq, lost_in, .. }| {
            let log = lost_in.as_ref()?;
            Some(format!("session {session_id}, rows {first_seq} to {last_seq}: they were damaged in {log}, before they were sealed"))
        })
    }

    fn seal_of(&self, session: &str, seq: i64) -> Option<(&'a Seal, Digest)> {
        let Sealed { seals, salt, .. } = self.0.get(session)?;
        let seal = *seals.get(seals.partition_point(|seal| seal.last_seq < seq))?;
        (seal.first_seq <= seq).then(|| (seal, seal.salt.or(*salt).unwrap_or_default()))
    }

    /// Reads the files on every core, and keeps what `keep` makes of each one's real contents. One that
    /// cannot be read is a fault, and gives `None`. Also gives the rows that a tombstone covers, and that are still there.
    pub fn check<T: Send>(
        &self,
        files: &[Stored],
        keep: impl Fn(&Stored, DataFile) -> T + Sync,
        verdict: &mut Verdict,
    ) -> (Vec<Option<T>>, Vec<String>) {
        let (mut results, tally) = (Vec::from_iter(files.iter().map(|_| None)), Mutex::default());
        let work = Mutex::new(files.iter().zip(&mut results).enumerate());
        let bytes = files.iter().map(|it| it.file.bytes).sum();
        let _stage = progress::stage("checking rows", Total::Bytes(bytes));
        let is_remote = files.first().is_some_and(|it| matches!(it.place, Place::Bucket(_)));
        let next = || work.lock().ok()?.next();
        std::thread::scope(|scope| {
            for _ in 0..if is_remote {
                16
            } else {
                std::thread::available_parallelism().map_or(1, usize::from).min(16)
            } {
                scope.spawn(|| {
                    while let Some((number, (stored, result))) = next() {
                        *result = Some(self.read_one(stored).map(|found| {
                            self.count(
                                number,
                                &found,
                                &mut tally.lock().expect("no holder panics"),
                            );
                            (keep(stored, found.file), found.unsealed)
                        }));
                        progress::advance(stored.file.bytes);
                    }
                });
            }
        });
        let mut kept = Vec::new();
        for (stored, result) in files.iter().zip(results.into_iter().flatten()) {
            let (made, unsealed) = result.map_err(|why| verdict.fault(why)).ok().unzip();
            let DataFile { table, path, .. } = &*stored.file;
            for (id, first, last) in unsealed.into_iter().flatten() {
                verdict.fault(format!("session {id}, table {table}, rows {first} to {last}: they are in {path}, and under no seal"));
            }
            kept.push(made);
        }
        (kept, self.compare(files, tally.into_inner().expect("no holder panics"), verdict))
    }

    fn count(&self, number: usize, Found { file, digests, .. }: &Found, tally: &mut Tally) {
        for (part, &digest) in file.parts.iter().zip(digests) {
            let (id, found) = (part.session.as_str(), TableSeal { rows: part.rows, digest });
            let sealed =
                self.seal_of(id, part.first_seq).filter(|it| it.0.first_seq == part.first_seq);
            let sealed =
                sealed.and_then(|it| it.0.tables.get(&file.table)).filter(|it| **it == found);
            if let Some(Entry::Vacant(place)) = sealed.map(|it| tally.sound.entry(address(it))) {
                place.insert(number);
            } else {
                let key = (id.to_owned(), part.first_seq, file.table.clone());
                tally.odd.entry(key).or_default().push((number, found));
            }
        }
    }

    fn read_one(&self, stored: &Stored) -> crate::Result<Found> {
        let bytes = stored.open()?.read_all_unchecked(FILE_LIMIT)?;
        let file = DataFile::new(&stored.file.table, stored.file.path.clone(), &bytes, Vec::new());
        let found = Found { file, digests: Vec::new(), unsealed: Vec::new() };
        let mut reading = Reading { expected: self, found, open: None, rows: 0 };
        let read = move || -> Result<Found, Box<dyn Error>> {
            for batch in parquet_io::reader(bytes)?.build()? {
                reading.add(&batch?)?;
            }
            reading.close_part();
            Ok(reading.found)
        };
        parquet_io::contained(read).map_err(|why| stored.damaged(why))
    }

    fn compare(&self, files: &[Stored], mut tally: Tally, verdict: &mut Verdict) -> Vec<String> {
        let path = |place: &(usize, TableSeal)| files[place.0].file.path.as_str();
        let mut lingering = Vec::new();
        for (id, Sealed { seals, life, may_be_absent, .. }) in &self.0 {
            for seal in seals {
                let range = format!("rows {} to {}", seal.first_seq, seal.last_seq);
                for (table, sealed) in &seal.tables {
                    let key = (id.to_string(), seal.first_seq, table.clone());
                    let mut places = tally.odd.remove(&key).unwrap_or_default();
                    places.extend(tally.sound.get(&address(sealed)).map(|&it| (it, *sealed)));
                    places.sort_by_key(|it| it.0);
                    let rows: u64 = places.iter().map(|it| it.1.rows).sum();
                    let paths = || Vec::from_iter(places.iter().take(3).map(path)).join(" and ");
                    let why = match &places[..] {
                        _ if life.is_some_and(|life| life.has_removed(table, seal)) => {
                            lingering.extend((rows > 0).then(|| format!("session {id}, table {table}, {range}: they are erased, and still in {}", paths())));
                            continue;
                        }
                        [(_, only)] if only == sealed => {
                            verdict.rows += rows;
                            continue;
                        }
                        [] if *may_be_absent => continue,
                        [] => format!(
                            "the seal has {}, and none is there",
                            counted(sealed.rows, "row")
                        ),
                        _ if rows == sealed.rows => {
                            format!("they are not as they were sealed, in {}", paths())
                        }
                        _ => format!(
                            "the seal has {}, and there are {rows} in {}",
                            counted(sealed.rows, "row"),
                            paths()
                        ),
                    };
                    verdict.fault(format!("session {id}, table {table}, {range}: {why}"));
                }
            }
        }
        for ((id, first, table), places) in tally.odd {
            verdict.fault(format!("session {id}, table {table}, rows from {first}: their seal has no such table, and they are in {}", path(&places[0])));
        }
        lingering
    }
}

struct Reading<'a, 'e> {
    expected: &'e Expected<'a>,
    found: Found,
    open: Option<(Part, Digest, RowHasher)>,
    rows: u64,
}

impl Reading<'_, '_> {
    fn add(&mut self, batch: &RecordBatch) -> Result<(), Box<dyn Error>> {
        self.rows += batch.num_rows() as u64;
        if self.rows / ROWS_PER_BYTE_LIMIT > self.found.file.bytes {
            return Err("it has more rows than its size allows".into());
        }
        tables::named(&self.found.file.table).ok_or("its table is unknown")?;
        let column = |name| batch.column_by_name(name).filter(|column| column.null_count() == 0);
        let ids = column("session_id")
            .and_then(|it| it.as_string_opt::<i32>())
            .ok_or("a row has no session_id")?;
        let seqs = column("seq")
            .and_then(|it| it.as_primitive_opt::<Int64Type>())
            .ok_or("a row has no seq")?
            .values();
        let times =
            column("recorded_at").and_then(|it| it.as_primitive_opt::<TimestampNanosecondType>());
        let positions = column("position").and_then(|it| it.as_primitive_opt::<Int64Type>());
        let position = |row| positions.map_or(0, |it| it.value(row));
        let mut start = 0;
        while start < batch.num_rows() {
            let (id, seq) = (ids.value(start), seqs[start]);
            let Some((&Seal { first_seq, last_seq, .. }, salt)) = self.expected.seal_of(id, seq)
            else {
                self.note_unsealed(id, seq);
                start += 1;
                continue;
            };
            let is_under_it =
                |&row: &usize| (first_seq..=last_seq).contains(&seqs[row]) && ids.value(row) == id;
            let rows = (start..batch.num_rows()).take_while(is_under_it).count();
            if self
                .open
                .as_ref()
                .is_some_and(|it| (it.0.session.as_str(), it.0.first_seq) != (id, first_seq))
            {
                self.close_part();
            }
            if self.found.digests.len() as u64 > self.found.file.bytes * 8 {
                return Err("its rows are out of order".into());
            }
            let (part, _, hasher) = self.open.get_or_insert_with(|| {
                (
                    Part {
                        session: id.into(),
                        first_seq,
                        last_seq,
                        rows: 0,
                        recorded_until: 0,
                        positions: Positions::at(position(start)),
                        shift: Shift::NONE,
                    },
                    salt,
                    RowHasher::default(),
                )
            });
            hasher.add(&batch.slice(start, rows))?;
            start += rows;
            part.rows += rows as u64;
            part.recorded_until = times.map_or(0, |times| times.value(start - 1));
            part.positions.last = position(start - 1);
        }
        Ok(())
    }

    fn note_unsealed(&mut self, id: &str, seq: i64) {
        let has_room = self.found.unsealed.len() < UNSEALED_RANGES_KEPT;
        match self.found.unsealed.last_mut() {
            Some((last, first, end)) if last == id => {
                (*first, *end) = (seq.min(*first), seq.max(*end))
            }
            _ if has_room => self.found.unsealed.push((id.chars().take(64).collect(), seq, seq)),
            _ => {}
        }
    }

    fn close_part(&mut self) {
        if let Some((part, salt, hasher)) = self.open.take() {
            self.found.digests.push(hasher.finish(&salt).digest);
            self.found.file.push(part);
        }
    }
}

/// The first range of `1..=last` that none of `ranges` covers, or that two do.
pub fn first_hole(ranges: impl Iterator<Item = (i64, i64)>, last: i64) -> Option<(i64, i64)> {
    let mut sorted = Vec::from_iter(ranges);
    sorted.sort_unstable();
    let mut next = 1;
    for (first, end) in sorted {
        if next > last && first >= next {
            break;
        }
        if first != next {
            return Some((next.min(first), next.max(first) - 1));
        }
        next = end.saturating_add(1);
    }
    (next <= last).then_some((next, last))
}
