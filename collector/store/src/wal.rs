//! Log segments: a magic number, then a frame for each table of each commit. A frame holds one
//! Arrow IPC stream, compressed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use porthole_schema::{Batches, Table};
use zstd::bulk::Compressor;

use crate::error::At;
use crate::state::{Commit, Section, SegmentId};
use crate::{Error, Result, Store, frame};

const MAGIC: &[u8] = b"PHWALOG1";

pub struct Appender {
    pub id: SegmentId,
    path: PathBuf,
    file: File,
    end: u64,
    /// Making one costs more than compressing most commits.
    compressor: Compressor<'static>,
}

/// It stays readable even if it is then flushed and removed.
pub struct Segment {
    path: PathBuf,
    file: Option<File>,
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
        let compressor = Compressor::new(1).at("make", &path)?;
        Ok(Self { id, path, file, end: 0, compressor })
    }

    /// Writes after what was last kept, so a commit that is tried again takes no more room.
    pub fn write_durably(&mut self, store: &Store, batches: &Batches) -> Result<Vec<Section>> {
        let mut bytes = if self.end == 0 { MAGIC.to_vec() } else { Vec::new() };
        let mut sections = Vec::new();
        for (table, batch) in &batches.tables {
            let start = bytes.len() as u64;
            frame::append(
                &mut bytes,
                &encode(batch, &mut self.compressor).at("write", &self.path)?,
            );
            let (offset, length) = (self.end + start, bytes.len() as u64 - start);
            let (table, rows) = (table.name.to_owned(), batch.num_rows() as u64);
            sections.push(Section { table, rows, offset, length });
        }
        let written = store.disk.write(&self.file, self.end, &bytes);
        written.and_then(|()| store.disk.sync(&self.file)).at("write", &self.path)?;
        Ok(sections)
    }

    /// From now on the catalogue may name these.
    pub fn keep(&mut self, sections: &[Section]) {
        self.end = sections.last().map_or(self.end, |last| last.offset + last.length);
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
    let mut stream =
        StreamWriter::try_new(Vec::new(), batch.schema_ref()).map_err(io::Error::other)?;
    stream.write(batch).map_err(io::Error::other)?;
    compressor.compress(&stream.into_inner().map_err(io::Error::other)?)
}

fn decode(payload: &[u8]) -> Option<RecordBatch> {
    StreamReader::try_new(zstd::Decoder::with_buffer(payload).ok()?, None).ok()?.next()?.ok()
}
