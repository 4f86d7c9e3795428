//! Log segments: a magic number, then a frame for each table of each commit. A frame holds one
//! Arrow IPC stream, compressed.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use porthole_schema::{Batches, SessionId, Table};
use zstd::bulk::{Compressor, Decompressor};

use crate::error::At;
use crate::state::{Commit, Milestone, Section, SegmentId};
use crate::{Error, Result, Store, frame};

const MAGIC: &[u8] = b"PHWALOG1";

pub struct Appender {
    pub id: SegmentId,
    path: PathBuf,
    file: File,
    end: u64,
}

/// A commit's frames, before they have a place.
pub struct Packed {
    pub session: SessionId,
    pub milestone: Milestone,
    pub rows: i64,
    /// What its rows take when they are read.
    pub memory: usize,
    bytes: Vec<u8>,
    sections: Vec<Section>,
}

/// It stays readable even if it is then flushed and removed.
pub struct Segment {
    path: PathBuf,
    file: Option<File>,
}

impl Packed {
    pub fn new(session: &SessionId, batches: &Batches, milestone: Milestone) -> io::Result<Self> {
        // Making one costs more than compressing most commits, and one for each session would take too much memory.
        static SPARE: Mutex<Vec<Compressor>> = Mutex::new(Vec::new());
        const SPARE_KEPT: usize = 8;
        let spare = || SPARE.lock().expect("no holder panics");
        let taken = spare().pop();
        let mut compressor = taken.map_or_else(|| Compressor::new(1), Ok)?;
        let (mut bytes, mut sections, mut memory) = (Vec::new(), Vec::new(), 0);
        for (table, batch) in &batches.tables {
            let offset = bytes.len() as u64;
            frame::append(&mut bytes, &encode(batch, &mut compressor)?);
            let (table, rows) = (table.name.to_owned(), batch.num_rows() as u64);
            sections.push(Section { table, rows, offset, length: bytes.len() as u64 - offset });
            memory += batch.get_array_memory_size();
        }
        let mut spare = spare();
        spare.push(compressor);
        spare.truncate(SPARE_KEPT);
        Ok(Self {
            session: session.clone(),
            milestone,
            rows: batches.count,
            memory,
            bytes,
            sections,
        })
    }
}

impl Appender {
    pub fn create(store: &Store, id: SegmentId) -> Result<Self> {
        let path = store.root.join(id.path());
        // The lock shows that its writer lives, even if somebody removes the writer's own.
        let file = store
            .disk
            .create(&path)
            .and_then(|file| file.lock().map(|()| file))
            .at("make", &path)?;
        store.sync_folder(&store.root.join("wal"))?;
        Ok(Self { id, path, file, end: 0 })
    }

    /// Writes after what was last kept, so a commit that is tried again takes no more room.
    pub fn write_durably(
        &mut self,
        store: &Store,
        commits: &[Packed],
    ) -> Result<Vec<Vec<Section>>> {
        let mut bytes = if self.end == 0 { MAGIC.to_vec() } else { Vec::new() };
        let mut sections = Vec::new();
        for commit in commits {
            let start = self.end + bytes.len() as u64;
            let placed = |it: &Section| Section { offset: start + it.offset, ..it.clone() };
            sections.push(commit.sections.iter().map(placed).collect());
            bytes.extend_from_slice(&commit.bytes);
        }
        let written = store.disk.write(&self.file, self.end, &bytes);
        written.and_then(|()| store.disk.sync(&self.file)).at("write", &self.path)?;
        Ok(sections)
    }

    /// From now on the catalogue may name these.
    pub fn keep(&mut self, sections: &[Vec<Section>]) {
        self.end =
            sections.iter().flatten().last().map_or(self.end, |last| last.offset + last.length);
    }
}

impl Segment {
    pub fn open(store: &Store, id: &SegmentId) -> Result<Self> {
        let path = store.root.join(id.path());
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self { path, file: None }),
            file => Ok(Self { file: Some(file.at("open", &path)?), path }),
        }
    }

    /// A commit's rows of one table, whole.
    pub fn read(&self, commit: &Commit, table: &Table) -> Result<Option<RecordBatch>> {
        let Some(section) = commit.sections.iter().find(|section| section.table == table.name)
        else {
            return Ok(None);
        };
        let batch = self.payload(section).and_then(|payload| decode(&payload));
        let batch = batch.and_then(|batch| table.stamped(&batch, &commit.stamp()).ok());
        batch.ok_or_else(|| self.damaged(commit)).map(Some)
    }

    pub fn check(&self, commit: &Commit) -> Result<()> {
        let is_whole = commit.sections.iter().all(|section| self.payload(section).is_some());
        if is_whole { Ok(()) } else { Err(self.damaged(commit)) }
    }

    fn payload(&self, section: &Section) -> Option<Vec<u8>> {
        let mut bytes = vec![0; u32::try_from(section.length).ok()? as usize];
        self.file.as_ref()?.read_exact_at(&mut bytes, section.offset).ok()?;
        Some(frame::read(&bytes)?.0.to_vec())
    }

    fn damaged(&self, Commit { session, first_seq, last_seq, .. }: &Commit) -> Error {
        let why = format!("rows {first_seq} to {last_seq} of session {session} cannot be read");
        Error::damaged(&self.path, why)
    }
}

fn encode(batch: &RecordBatch, compressor: &mut Compressor) -> io::Result<Vec<u8>> {
    let room = Vec::with_capacity(batch.get_array_memory_size());
    let mut stream = StreamWriter::try_new(room, batch.schema_ref()).map_err(io::Error::other)?;
    stream.write(batch).map_err(io::Error::other)?;
    compressor.compress(&stream.into_inner().map_err(io::Error::other)?)
}

/// The batch keeps the bytes that were decompressed, and nothing is copied.
fn decode(payload: &[u8]) -> Option<RecordBatch> {
    thread_local!(static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default());
    let (mut bytes, length) = (Vec::new(), zstd::zstd_safe::get_frame_content_size(payload).ok()??);
    bytes.try_reserve_exact(length.try_into().ok()?).ok()?;
    DECOMPRESSOR.with_borrow_mut(|it| it.decompress_to_buffer(payload, &mut bytes)).ok()?;
    StreamDecoder::new().decode(&mut Buffer::from_vec(bytes)).ok()?
}
