//! Prints a query's rows. Whatever a workload wrote stays text, in every format.

mod json;
mod table;

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, MapBuilder, StringBuilder};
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
        Format::Csv => answer.write_csv::<anyhow::Error>(&mut out)?,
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
