//! Prints a query's rows. Whatever a workload wrote stays text, in every format.

mod csv;
mod json;
mod table;

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, MapBuilder, RecordBatch, StringBuilder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use clap::ValueEnum;
use porthole_query::Answer;

pub use json::write_escaped;
pub use table::{REMOTE_WIDTH, terminal_width};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Jsonl,
    Csv,
}

pub fn print(answer: Answer, format: Format) -> Result<()> {
    write(answer, format, std::io::stdout().lock())
}

pub fn write(answer: Answer, format: Format, to: impl Write) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, to);
    match format {
        Format::Table => table::write(answer, &mut out)?,
        Format::Json => json::write(answer, true, &mut out)?,
        Format::Jsonl => json::write(answer, false, &mut out)?,
        Format::Csv => csv::write(answer, &mut out)?,
    }
    Ok(out.flush()?)
}

/// A column of labels.
pub fn maps<'a>(rows: impl Iterator<Item = &'a BTreeMap<String, String>>) -> Result<ArrayRef> {
    let mut maps = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for labels in rows {
        maps.keys().extend(labels.keys().map(Some));
        maps.values().extend(labels.values().map(Some));
        maps.append(true)?;
    }
    Ok(Arc::new(maps.finish()))
}

/// Calls `take` with the text of each row's cells. NULL is empty, and a list or a map is JSON.
fn for_each_row(
    batch: &RecordBatch,
    mut take: impl FnMut(Vec<String>) -> Result<()>,
) -> Result<()> {
    let options = FormatOptions::new();
    let mut columns: Vec<Box<dyn FnMut(usize) -> Result<String>>> = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        columns.push(if field.data_type().is_nested() {
            let mut encoder = json::encoder(field, column)?;
            Box::new(move |row| {
                let mut bytes = Vec::new();
                if !encoder.is_null(row) {
                    encoder.encode(row, &mut bytes);
                }
                Ok(String::from_utf8(bytes)?)
            })
        } else {
            let formatter = ArrayFormatter::try_new(column, &options)?;
            Box::new(move |row| Ok(formatter.value(row).try_to_string()?))
        });
    }
    (0..batch.num_rows())
        .try_for_each(|row| take(columns.iter_mut().map(|cell| cell(row)).collect::<Result<_>>()?))
}
