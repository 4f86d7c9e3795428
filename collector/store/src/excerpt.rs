//! Chosen parts of files and logs. Rows of other parts are never decoded.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{FieldRef, Int64Type};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowPredicateFn, RowFilter, RowSelector};
use porthole_schema::{Table, tables};
use serde::{Deserialize, Serialize};

use crate::file::{Part, Place, Positions, Shift};
use crate::state::{Commit, State};
use crate::wal::Segment;
use crate::{DataFile, Error, Result, Store, Stored, parquet_io};

pub(crate) type Batches = Box<dyn Iterator<Item = Result<(&'static Table, RecordBatch)>> + Send>;

/// Which parts are wanted, of those that meet the range.
pub(crate) struct Choice<'a> {
    pub positions: Positions,
    pub wants: &'a mut dyn FnMut(&str, &Part) -> bool,
}

/// Keeps the rows by their number in one column.
#[derive(Clone)]
pub(crate) struct Sieve(pub &'static str, pub Arc<dyn Fn(i64) -> bool + Send + Sync>);

#[derive(Default)]
pub(crate) struct Excerpt {
    commits: Vec<(&'static Table, Arc<Segment>, Commit)>,
    files: Vec<(&'static Table, Stored, Vec<Run>)>,
    pub reading: Option<Arc<File>>,
}

/// So many of a file's rows, and their shift if they are wanted.
type Run = (u64, Option<Shift>);

/// What is wanted of one file. Another process can read it, if that file is in a bucket.
#[derive(Clone)]
pub struct Reading {
    stored: Stored,
    terms: Terms,
}

#[derive(Clone, Serialize, Deserialize)]
struct Terms {
    runs: Vec<Run>,
    columns: Vec<String>,
    hides_content: bool,
}

impl Reading {
    /// The file is fetched at once, and decoded as it is read.
    pub fn rows(self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let Self { stored, terms: Terms { runs, columns, hides_content } } = self;
        let table = tables::named(&stored.file.table)
            .ok_or_else(|| stored.damaged("its table is unknown"))?;
        let batches = read_file(table, stored, runs, Some(&columns), None)?;
        Ok(batches.map(move |read| {
            read.map(|(_, it)| if hides_content { table.without_content(&it) } else { it })
        }))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let DataFile { table, path, bytes, digest, .. } = &*self.stored.file;
        postcard::to_stdvec(&(table, path, bytes, digest, &self.terms)).expect("it is plain data")
    }

    pub fn from_bytes(bytes: &[u8], store: &Store) -> Result<Self> {
        let (table, path, bytes, digest, terms) =
            postcard::from_bytes(bytes).map_err(|why| Error::Request(why.to_string()))?;
        let file = DataFile::known_as(table, path, bytes, digest).into();
        Ok(Self { stored: Stored { file, place: Place::Bucket(store.fleet()?.clone()) }, terms })
    }
}

impl Sieve {
    fn sift(&self, batch: &RecordBatch) -> RecordBatch {
        filter_record_batch(batch, &self.passing(batch)).expect("a flag for each row")
    }

    fn passing(&self, batch: &RecordBatch) -> BooleanArray {
        BooleanArray::from_unary(batch[self.0].as_primitive::<Int64Type>(), &*self.1)
    }
}

impl Excerpt {
    pub fn add_file(
        &mut self,
        state: &State,
        choice: &mut Choice,
        file: &DataFile,
        stored: impl FnOnce() -> Stored,
    ) {
        let Some(table) =
            file.positions.meets(choice.positions).then(|| tables::named(&file.table)).flatten()
        else {
            return;
        };
        let choose = |part: &Part| {
            let is_wanted = part.positions.meets(choice.positions)
                && !part.is_unknown()
                && !state.has_removed(table.name, part)
                && (choice.wants)(table.name, part);
            (part.rows, is_wanted.then_some(part.shift))
        };
        let runs = Vec::from_iter(file.parts.iter().map(choose));
        if runs.iter().any(|it| it.1.is_some()) {
            self.files.push((table, stored(), runs));
        }
    }

    pub fn readings(self, columns: &[String], hides_content: bool) -> Vec<Reading> {
        let reading = |(_, stored, runs)| Reading {
            stored,
            terms: Terms { runs, columns: columns.to_vec(), hides_content },
        };
        self.files.into_iter().map(reading).collect()
    }

    pub fn add_log(
        &mut self,
        choice: &mut Choice,
        commits: &[Commit],
        open: impl FnOnce() -> Result<Arc<Segment>>,
    ) -> Result<()> {
        let Positions { first, last } = choice.positions;
        let within = commits[commits.partition_point(|it| it.position < first)..].iter();
        let mut chosen = Vec::new();
        for commit in within.take_while(|it| it.position <= last) {
            let wanted =
                commit.sections.iter().filter(|it| (choice.wants)(&it.table, &commit.part(it)));
            chosen.extend(wanted.filter_map(|it| Some((tables::named(&it.table)?, commit))));
        }
        if !chosen.is_empty() {
            let segment = open()?;
            self.commits
                .extend(chosen.into_iter().map(|(table, it)| (table, segment.clone(), it.clone())));
        }
        Ok(())
    }

    /// Those of files come first. A batch has every column, and any but `columns` may be NULL.
    pub fn read(self, columns: Option<Vec<String>>, sieve: Option<Sieve>) -> Batches {
        let (Self { commits, files, reading }, of_logs) = (self, sieve.clone());
        let filed = files.into_iter().flat_map(move |(table, stored, runs)| {
            let _reading = &reading;
            read_file(table, stored, runs, columns.as_deref(), sieve.clone())
                .unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
        });
        let logged = commits.into_iter().filter_map(move |(table, segment, commit)| {
            let sift =
                |batch: RecordBatch| of_logs.as_ref().map(|it| it.sift(&batch)).unwrap_or(batch);
            Some(segment.read(&commit, table).transpose()?.map(|batch| (table, sift(batch))))
        });
        Box::new(filed.chain(logged))
    }
}

fn read_file(
    table: &'static Table,
    stored: Stored,
    runs: Vec<Run>,
    columns: Option<&[String]>,
    mut sieve: Option<Sieve>,
) -> Result<Batches> {
    let bytes = stored.open()?.read_all()?;
    // A sieve goes by the shifted numbers, and shifting goes by each row's place.
    let is_shifted = runs.iter().any(|it| it.1.is_some_and(|it| it != Shift::NONE));
    let early = sieve.take_if(|_| !is_shifted);
    let selection = Vec::from_iter(
        runs.iter().map(|it| RowSelector { row_count: it.0 as usize, skip: it.1.is_none() }),
    );
    let open = || {
        let mut reader = parquet_io::reader(bytes)?;
        if let Some(columns) = columns {
            let names = columns.iter().map(String::as_str).chain(["seq"]);
            let mask = ProjectionMask::columns(reader.parquet_schema(), names);
            reader = reader.with_projection(mask);
        }
        if let Some(sieve) = early {
            let mask = ProjectionMask::columns(reader.parquet_schema(), [sieve.0]);
            let test = ArrowPredicateFn::new(mask, move |batch| Ok(sieve.passing(&batch)));
            reader = reader.with_row_filter(RowFilter::new(vec![Box::new(test)]));
        }
        reader.with_row_selection(selection.into()).build()
    };
    let mut batches = parquet_io::contained(open).map_err(|why| stored.damaged(why))?;
    let mut shifts = runs
        .into_iter()
        .filter_map(|(rows, shift)| Some(std::iter::repeat_n(shift?, rows as usize)))
        .flatten();
    let next = move || {
        let read = || batches.next().map(|it| table.widened(&it?)).transpose();
        let batch = match parquet_io::contained(read).transpose()? {
            Err(why) => return Some(Err(stored.damaged(why))),
            Ok(batch) if is_shifted => {
                shifted(&batch, &Vec::from_iter(shifts.by_ref().take(batch.num_rows())))
            }
            Ok(batch) => batch,
        };
        Some(Ok((table, sieve.as_ref().map(|it| it.sift(&batch)).unwrap_or(batch))))
    };
    Ok(Box::new(std::iter::from_fn(next)))
}

fn shifted(batch: &RecordBatch, shifts: &[Shift]) -> RecordBatch {
    let column = |(field, column): (&FieldRef, &ArrayRef)| -> ArrayRef {
        let by: fn(&Shift) -> i64 = match field.name().as_str() {
            "seq" => |it| it.seq,
            "position" => |it| it.position,
            _ => return column.clone(),
        };
        let values = column.as_primitive::<Int64Type>().values().iter().zip(shifts);
        Arc::new(Int64Array::new(
            values.map(|(value, it)| value.wrapping_add(by(it))).collect(),
            column.nulls().cloned(),
        ))
    };
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(column).collect();
    RecordBatch::try_new(batch.schema(), columns).expect("a shift for each row")
}
