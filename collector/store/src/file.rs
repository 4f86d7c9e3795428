//! A Parquet file as the catalogue knows it, and reading it with every block checked.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use chrono::NaiveDate;
use porthole_ledger::Digest;
use porthole_schema::SessionId;
use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::fleet::Fleet;
use crate::parquet_io::Encoded;
use crate::shelf::Page;
use crate::{Error, Result, Store};

const BLOCK: u64 = 64 << 10;

/// A range of commits, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Positions {
    pub first: i64,
    pub last: i64,
}

impl Positions {
    pub(crate) const ALL: Self = Self { first: i64::MIN, last: i64::MAX };
    const NONE: Self = Self { first: i64::MAX, last: i64::MIN };

    pub(crate) fn at(position: i64) -> Self {
        Self { first: position, last: position }
    }

    pub(crate) fn meets(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

/// The rows that one seal has in a file. They are next to each other, and in no other file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub session: SessionId,
    /// The seal's range.
    pub first_seq: i64,
    pub last_seq: i64,
    pub rows: u64,
    /// When the last of its rows was committed.
    pub recorded_until: i64,
    pub positions: Positions,
    /// The numbers above have it already. Its rows get it as they are read.
    #[serde(skip)]
    pub shift: Shift,
}

/// What is added to one host's numbers, so that several hosts' rows have one order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shift {
    pub seq: i64,
    pub position: i64,
}

impl Shift {
    pub const NONE: Self = Self { seq: 0, position: 0 };
}

impl Part {
    pub(crate) fn shifted(self, shift: Shift) -> Self {
        let [first_seq, last_seq] =
            [self.first_seq, self.last_seq].map(|it| it.wrapping_add(shift.seq));
        let [first, last] =
            [self.positions.first, self.positions.last].map(|it| it.wrapping_add(shift.position));
        Self { first_seq, last_seq, positions: Positions { first, last }, shift, ..self }
    }

    /// Whether it stands for rows of sessions that were not asked for.
    pub(crate) fn is_unknown(&self) -> bool {
        self.session.as_str().is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataFile {
    pub table: String,
    /// From the root of the store or the bundle.
    pub path: String,
    pub bytes: u64,
    pub(crate) digest: Digest,
    /// The CRC-32 of each block.
    pub(crate) sums: Vec<u32>,
    /// In the file's order, which is that of session and `seq`.
    pub(crate) parts: Vec<Part>,
    /// Those of all its parts.
    pub(crate) positions: Positions,
    /// In an outline, these stand for its parts.
    pub(crate) shelved: Vec<Page>,
}

impl DataFile {
    pub(crate) fn new(table: &str, path: String, bytes: &[u8], parts: Vec<Part>) -> Self {
        let sums = bytes.chunks(BLOCK as usize).map(crc32fast::hash).collect();
        let mut file =
            Self { sums, ..Self::known_as(table, path, bytes.len() as u64, Digest::blake3(bytes)) };
        parts.into_iter().for_each(|part| file.push(part));
        file
    }

    /// Without sums, or parts so far.
    pub(crate) fn known_as(table: &str, path: String, bytes: u64, digest: Digest) -> Self {
        let (table, positions) = (table.to_owned(), Positions::NONE);
        let (sums, parts, shelved) = Default::default();
        Self { table, path, bytes, digest, sums, parts, positions, shelved }
    }

    pub(crate) fn without_parts(&self) -> Self {
        let known = Self::known_as(&self.table, self.path.clone(), self.bytes, self.digest);
        Self { sums: self.sums.clone(), positions: self.positions, ..known }
    }

    /// Whether it may have rows of a wanted session.
    pub(crate) fn may_have(&self, wanted: impl Fn(&str) -> bool) -> bool {
        !self.shelved.is_empty() || self.sessions().any(|id| wanted(id.as_str()))
    }

    pub(crate) fn pass_over(&mut self, rows: u64) {
        let (session, positions, shift) = ("".into(), Positions::NONE, Shift::NONE);
        self.parts.extend((rows > 0).then_some(Part {
            session,
            first_seq: 0,
            last_seq: 0,
            rows,
            recorded_until: 0,
            positions,
            shift,
        }));
    }

    pub(crate) fn push(&mut self, part: Part) {
        self.positions.first = self.positions.first.min(part.positions.first);
        self.positions.last = self.positions.last.max(part.positions.last);
        self.parts.push(part);
    }

    pub fn sessions(&self) -> impl Iterator<Item = &SessionId> {
        let firsts = self.parts.chunk_by(|a, b| a.session == b.session).map(|parts| &parts[0]);
        firsts.filter(|it| !it.is_unknown()).map(|it| &it.session)
    }

    /// Each session's rows, in the file's order, or nothing for an outline. `None` is any that were not asked for.
    pub fn runs(&self) -> impl Iterator<Item = (Option<&SessionId>, u64)> {
        self.parts.iter().map(|part| ((!part.is_unknown()).then_some(&part.session), part.rows))
    }

    /// For a message.
    pub(crate) fn whose(&self) -> String {
        const NAMED: usize = 5;
        let known = || self.sessions().chain(self.shelved.iter().map(|it| &it.first));
        let named: Vec<_> = known().take(NAMED).map(SessionId::as_str).collect();
        let more = match known().skip(NAMED).count() {
            _ if !self.shelved.is_empty() || self.parts.iter().any(Part::is_unknown) => {
                " and more".into()
            }
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        format!("it holds rows of {}{more}", named.join(", "))
    }
}

#[derive(Clone)]
pub(crate) enum Place {
    Store(Arc<Store>),
    /// At an offset in a file that has no name.
    Spool(Arc<File>, u64),
    Bucket(Arc<Fleet>),
    /// Its bytes have been checked. It has the name that it had before.
    Memory(Bytes, PathBuf),
}

/// A file, and where to find it.
#[derive(Clone)]
pub struct Stored {
    pub file: Arc<DataFile>,
    pub(crate) place: Place,
}

/// An open file.
pub struct Contents {
    stored: Stored,
    source: Source,
}

enum Source {
    /// With the offset at which it starts.
    File(Arc<File>, u64),
    Memory(Bytes),
}

impl Stored {
    /// Its name for a user.
    pub fn path(&self) -> PathBuf {
        match &self.place {
            Place::Store(store) => store.root.join(&self.file.path),
            Place::Spool(..) => PathBuf::from(&self.file.path),
            Place::Bucket(fleet) => fleet.path(&self.file.path),
            Place::Memory(_, path) => path.clone(),
        }
    }

    pub(crate) fn in_memory(table: &str, Encoded { bytes, parts }: &Encoded) -> Self {
        let file = DataFile::new(table, String::new(), bytes, parts.clone()).into();
        Self { file, place: Place::Memory(bytes.clone().into(), PathBuf::new()) }
    }

    /// The same file, read now and not again.
    pub(crate) fn loaded(&self) -> Result<Self> {
        Ok(Self {
            file: self.file.clone(),
            place: Place::Memory(self.open()?.read_all()?, self.path()),
        })
    }

    pub(crate) fn date(&self) -> Result<NaiveDate> {
        let date =
            partition(&self.file).to_str().and_then(|it| it.rsplit('=').next()?.parse().ok());
        date.ok_or_else(|| self.damaged("its folder has no date"))
    }

    pub fn open(&self) -> Result<Contents> {
        let source = match &self.place {
            Place::Spool(handle, start) => Source::File(handle.clone(), *start),
            Place::Bucket(fleet) => Source::Memory(fleet.fetch(self)?),
            Place::Memory(bytes, _) => Source::Memory(bytes.clone()),
            Place::Store(store) => {
                let [staged, retired] =
                    ["staging", "retired"].map(|it| store.aside(it, &self.file.path));
                // After the usual place, the order is that in which it moves.
                let mut tries =
                    [self.path(), staged, self.path(), retired].into_iter().map(File::open);
                let is_missing = |it: &io::Result<File>| {
                    it.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound)
                };
                let found = tries.find(|tried| !is_missing(tried));
                let found =
                    found.ok_or_else(|| self.damaged("it is missing, or was erased just now"))?;
                Source::File(Arc::new(found.at("open", &self.path())?), 0)
            }
        };
        Ok(Contents { stored: self.clone(), source })
    }

    pub fn damaged(&self, why: impl std::fmt::Display) -> Error {
        Error::damaged(&self.path(), format!("{why}; {}", self.file.whose()))
    }
}

impl Contents {
    pub(crate) fn length(&self) -> u64 {
        self.stored.file.bytes
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let file = &self.stored.file;
        if range.start > range.end || range.end > file.bytes {
            return Err(self.stored.damaged("it points outside itself"));
        }
        if let Source::Memory(_) = self.source {
            return self.read_unchecked(range);
        }
        let first = range.start / BLOCK;
        let (start, end) = (first * BLOCK, range.end.next_multiple_of(BLOCK).min(file.bytes));
        let bytes = self.read_unchecked(start..end)?;
        for (block, index) in bytes.chunks(BLOCK as usize).zip(first..) {
            if file.sums.get(index as usize) != Some(&crc32fast::hash(block)) {
                let why = format!("the block at byte {} fails its checksum", index * BLOCK);
                return Err(self.stored.damaged(why));
            }
        }
        Ok(bytes.slice((range.start - start) as usize..(range.end - start) as usize))
    }

    pub(crate) fn read_all(&self) -> Result<Bytes> {
        self.read(0..self.stored.file.bytes)
    }

    /// What is really there, whatever the catalogue says.
    pub(crate) fn read_all_unchecked(&self, limit: u64) -> Result<Bytes> {
        let length = match (&self.stored.place, &self.source) {
            (Place::Store(_), Source::File(handle, _)) => {
                handle.metadata().at("read", &self.stored.path())?.len()
            }
            _ => self.stored.file.bytes,
        };
        if length > limit {
            return Err(self.stored.damaged("it is larger than any that Porthole writes"));
        }
        self.read_unchecked(0..length)
    }

    fn read_unchecked(&self, range: Range<u64>) -> Result<Bytes> {
        let (handle, start) = match &self.source {
            Source::File(handle, start) => (handle, start),
            Source::Memory(all) if range.end > all.len() as u64 => {
                return Err(self.stored.damaged("it is cut short"));
            }
            Source::Memory(all) => return Ok(all.slice(range.start as usize..range.end as usize)),
        };
        let mut bytes = vec![0; (range.end - range.start) as usize];
        match handle.read_exact_at(&mut bytes, start + range.start) {
            Ok(()) => Ok(bytes.into()),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(self.stored.damaged("it is cut short"))
            }
            Err(error) => Err(self.stored.damaged(error)),
        }
    }
}

/// The folder of a file's table and date.
pub(crate) fn partition(file: &DataFile) -> &Path {
    Path::new(&file.path).parent().unwrap_or(Path::new(""))
}
