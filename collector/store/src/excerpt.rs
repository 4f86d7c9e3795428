//! Chosen parts of files and logs. Rows of other parts are never decoded.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowPredicateFn, RowFilter, RowSelector};
use porthole_schema::{Table, tables};

use crate::file::{Part, Positions};
use crate::state::{Commit, State};
use crate::wal::Segment;
use crate::{DataFile, Result, Stored, parquet_io};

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
    files: Vec<(&'static Table, Stored, Vec<RowSelector>)>,
    pub reading: Option<Arc<File>>,
}

impl Sieve {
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
        let choose = |part: &Part| RowSelector {
            row_count: part.rows as usize,
            skip: !part.positions.meets(choice.positions)
                || state.has_removed(table.name, part)
                || !(choice.wants)(table.name, part),
        };
        let selection = Vec::from_iter(file.parts.iter().map(choose));
        if selection.iter().any(|it| !it.skip) {
            self.files.push((table, stored(), selection));
        }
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
        let filed = files.into_iter().flat_map(move |(table, stored, selection)| {
            let _reading = &reading;
            read_file(table, stored, selection, columns.as_deref(), sieve.clone())
                .unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
        });
        let logged = commits.into_iter().filter_map(move |(table, segment, commit)| {
            let sift = |batch: RecordBatch| match &of_logs {
                Some(sieve) => filter_record_batch(&batch, &sieve.passing(&batch))
                    .expect("a flag for each row"),
                None => batch,
            };
            Some(segment.read(&commit, table).transpose()?.map(|batch| (table, sift(batch))))
        });
        Box::new(filed.chain(logged))
    }
}

fn read_file(
    table: &'static Table,
    stored: Stored,
    selection: Vec<RowSelector>,
    columns: Option<&[String]>,
    sieve: Option<Sieve>,
) -> Result<Batches> {
    let mut reader =
        parquet_io::reader(stored.open()?.read_all()?).map_err(|why| stored.damaged(why))?;
    if let Some(columns) = columns {
        let names = columns.iter().map(String::as_str).chain(["seq"]);
        let mask = ProjectionMask::columns(reader.parquet_schema(), names);
        reader = reader.with_projection(mask);
    }
    if let Some(sieve) = sieve {
        let mask = ProjectionMask::columns(reader.parquet_schema(), [sieve.0]);
        let test = ArrowPredicateFn::new(mask, move |batch| Ok(sieve.passing(&batch)));
        reader = reader.with_row_filter(RowFilter::new(vec![Box::new(test)]));
    }
    let batches =
        reader.with_row_selection(selection.into()).build().map_err(|why| stored.damaged(why))?;
    Ok(Box::new(batches.map(move |batch| {
        Ok((table, batch.and_then(|it| table.widened(&it)).map_err(|why| stored.damaged(why))?))
    })))
}
