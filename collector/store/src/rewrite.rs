//! Copies chosen parts of some files into one, for compaction, erasure and export alike. A part is
//! never split or changed, so its seal still holds.

use arrow::array::RecordBatch;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection, RowSelector};
use parquet::errors::ParquetError;
use porthole_schema::{Table, tables};

use crate::file::Part;
use crate::parquet_io::{self, Encoded, Encoder};
use crate::{Result, Stored};

/// The most bytes, and the most files, that go into one file.
pub const TARGET_BYTES: u64 = 64 << 20;
const TARGET_INPUTS: usize = if cfg!(test) { 5 } else { 512 };
/// Of a larger file, only the row groups that are needed are read. It stays open, so such files must be few.
const READ_WHOLE: u64 = if cfg!(test) { 0 } else { TARGET_BYTES / 64 };

/// Groups of files that each make one.
pub fn groups<T>(files: impl IntoIterator<Item = T>, bytes: impl Fn(&T) -> u64) -> Vec<Vec<T>> {
    let (mut groups, mut filled) = (Vec::<Vec<T>>::new(), 0);
    for file in files {
        filled += bytes(&file);
        match groups.last_mut() {
            Some(group) if filled <= TARGET_BYTES && group.len() < TARGET_INPUTS => {
                group.push(file)
            }
            _ => {
                filled = bytes(&file);
                groups.push(vec![file]);
            }
        }
    }
    groups
}

struct Source {
    reader: ParquetRecordBatchReader,
    rest: Option<RecordBatch>,
}

impl Source {
    fn copy(
        &mut self,
        mut rows: usize,
        table: &Table,
        to: &mut Encoder,
    ) -> parquet::errors::Result<()> {
        while rows > 0 {
            let batch = match self.rest.take() {
                Some(rest) => rest,
                None => {
                    let short = || ParquetError::EOF("it has too few rows".into());
                    table.widened(&self.reader.next().ok_or_else(short)??)?
                }
            };
            let taken = rows.min(batch.num_rows());
            to.write(&batch.slice(0, taken));
            self.rest =
                Some(batch.slice(taken, batch.num_rows() - taken)).filter(|it| it.num_rows() > 0);
            rows -= taken;
        }
        Ok(())
    }
}

/// The inputs are of one table. Gives nothing if no part is kept.
pub fn merge(
    inputs: &[&Stored],
    keep: impl Fn(&Part) -> bool,
) -> Result<Option<(&'static Table, Encoded)>> {
    let merged = recut(inputs, keep, usize::MAX)?.pop();
    Ok(merged.and_then(|it| Some((tables::named(&inputs[0].file.table)?, it))))
}

/// As [`merge`], and it begins another file whenever one has about so many `bytes`.
pub fn recut(
    inputs: &[&Stored],
    keep: impl Fn(&Part) -> bool,
    bytes: usize,
) -> Result<Vec<Encoded>> {
    let mut parts: Vec<(&Part, usize)> = Vec::new();
    let mut sources = Vec::new();
    for stored in inputs.iter().filter(|stored| stored.file.parts.iter().any(&keep)) {
        let choose = |part: &Part| RowSelector { row_count: part.rows as usize, skip: !keep(part) };
        let selection = RowSelection::from_iter(stored.file.parts.iter().map(choose));
        let is_sparse = selection.row_count() < selection.skipped_row_count();
        let reader = match stored.open()? {
            large if is_sparse && stored.file.bytes > READ_WHOLE => {
                parquet_io::chosen_rows(large, selection)
            }
            small => parquet_io::chosen_rows(small.read_all()?, selection),
        };
        parts.extend(
            stored.file.parts.iter().filter(|part| keep(part)).map(|part| (part, sources.len())),
        );
        sources.push((
            stored,
            Source { reader: reader.map_err(|why| stored.damaged(why))?, rest: None },
        ));
    }
    let Some((first, _)) = sources.first() else { return Ok(Vec::new()) };
    let table =
        tables::named(&first.file.table).ok_or_else(|| first.damaged("its table is unknown"))?;
    parts.sort_by_key(|(part, _)| (&part.session, part.first_seq));
    let (mut encoder, mut files) = (Encoder::new(table), Vec::new());
    for (part, index) in parts {
        if encoder.bytes() >= bytes {
            files.push(std::mem::replace(&mut encoder, Encoder::new(table)).finish());
        }
        let (stored, source) = &mut sources[index];
        source.copy(part.rows as usize, table, &mut encoder).map_err(|why| stored.damaged(why))?;
        encoder.parts.push(part.clone());
    }
    files.push(encoder.finish());
    Ok(files)
}
