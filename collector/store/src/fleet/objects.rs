//! The Parquet files in the bucket. They are small, so each is read whole and checked by its digest.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use chrono::NaiveDate;
use porthole_ledger::Digest;
use serde::{Deserialize, Serialize};

use super::Fleet;
use super::index::{Index, Object, Placed};
use super::manifest::nonce;
use crate::file::Part;
use crate::parquet_io::Encoded;
use crate::{Result, Stored};

pub const FOLDER: &str = "tables";
/// By the encoder's estimate, which comes before compression.
pub const TARGET_BYTES: usize = 3 << 20;
const RECENT_BYTES: u64 = 64 << 20;
const RECENT_OBJECTS: usize = 1024;

/// No name is ever used twice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId {
    /// When the change that it belongs to began.
    pub began: i64,
    nonce: u64,
}

/// It is locked while it is being fetched, so that a query's scans share one request.
type Slot = Arc<Mutex<Option<Bytes>>>;

/// The objects that were last read, each with its name and size.
#[derive(Default)]
pub struct Recent(Mutex<VecDeque<(String, u64, Slot)>>);

impl ObjectId {
    pub fn new(began: i64) -> Self {
        Self { began, nonce: nonce() }
    }

    pub fn name_in(self, folder: &str) -> String {
        format!("{folder}/{:016x}-{:016x}", self.began, self.nonce)
    }

    pub fn of_name(name: &str) -> Option<Self> {
        let (began, nonce) = name.rsplit('/').next()?.split('.').next()?.split_once('-')?;
        Some(Self {
            began: i64::from_str_radix(began, 16).ok()?,
            nonce: u64::from_str_radix(nonce, 16).ok()?,
        })
    }
}

impl Object {
    pub fn name(&self, id: ObjectId) -> String {
        id.name_in(&format!("{FOLDER}/{}/date={}", self.table, self.date)) + ".parquet"
    }
}

impl Recent {
    fn slot(&self, name: &str, bytes: u64) -> Slot {
        let mut all = self.0.lock().expect("no holder panics");
        let known = all.iter().position(|it| it.0 == name).and_then(|place| all.remove(place));
        let newest = known.unwrap_or_else(|| (name.to_owned(), bytes, Slot::default()));
        let (slot, mut room) = (newest.2.clone(), RECENT_BYTES);
        all.push_front(newest);
        all.truncate(RECENT_OBJECTS);
        all.retain(|it| room.checked_sub(it.1).inspect(|left| room = *left).is_some());
        slot
    }
}

/// Where some new objects belong.
#[derive(Clone, Copy)]
pub struct Shelf<'a> {
    pub host: usize,
    pub table: &'a str,
    pub date: NaiveDate,
    pub began: i64,
}

impl Fleet {
    pub fn fetch(&self, stored: &Stored) -> Result<Bytes> {
        let slot = self.recent.slot(&stored.file.path, stored.file.bytes);
        let mut slot = slot.lock().expect("no holder panics");
        if let Some(bytes) = &*slot {
            return Ok(bytes.clone());
        }
        let missing = || stored.damaged("it is missing, or was replaced just now");
        let bytes = self.bucket.get(&stored.file.path)?.ok_or_else(missing)?;
        if Digest::blake3(&bytes) != stored.file.digest {
            return Err(stored.damaged("its bytes are not those that were uploaded"));
        }
        Ok(slot.insert(bytes).clone())
    }

    /// Uploads files, and adds them to a change. All but the last are full.
    pub(super) fn shelve(
        &self,
        Shelf { host, table, date, began }: Shelf,
        files: Vec<Encoded>,
        shift: impl Fn(&Part) -> i64,
        change: &mut Index,
    ) -> Result<()> {
        let (count, mut uploads) = (files.len(), Vec::new());
        for (number, Encoded { bytes, parts }) in (1..).zip(files) {
            let (id, digest, mut offset) = (ObjectId::new(began), Digest::blake3(&bytes), 0);
            let is_full = number < count || bytes.len() > TARGET_BYTES / 4;
            let object = Object {
                host,
                table: table.to_owned(),
                date,
                bytes: bytes.len() as u64,
                digest,
                is_full,
            };
            for part in &parts {
                let Part { first_seq, last_seq, rows, recorded_until, positions, .. } = *part;
                let placed = Placed {
                    object: id,
                    offset,
                    first_seq,
                    last_seq,
                    rows,
                    recorded_until,
                    positions,
                    shift: shift(part),
                };
                change.record(&part.session).parts.push(placed);
                offset += rows;
            }
            uploads.push((object.name(id), Bytes::from(bytes)));
            change.objects.insert(id, object);
        }
        porthole_bucket::each(&uploads, |(name, bytes)| self.bucket.put(name, bytes.clone()))?;
        Ok(())
    }
}
