//! An answer's cells as text, and as CSV that is safe to open in a spreadsheet.

use std::io::{self, Write};
use std::sync::LazyLock;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{EncoderOptions, NullableEncoder, make_encoder};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use porthole_schema::text::printable_lines;

use crate::{Answer, Error};

type Cell<'a> = Box<dyn FnMut(usize) -> Result<String, ArrowError> + 'a>;

pub fn json_encoder<'a>(
    field: &'a FieldRef,
    column: &'a ArrayRef,
) -> Result<NullableEncoder<'a>, Error> {
    static OPTIONS: LazyLock<EncoderOptions> =
        LazyLock::new(|| EncoderOptions::default().with_explicit_nulls(true));
    make_encoder(field, column, &OPTIONS).map_err(failed)
}

fn failed(why: ArrowError) -> Error {
    Error::Failed(why.to_string())
}

/// NULL is empty, and a list or a map is JSON.
pub fn text_rows(
    batch: &RecordBatch,
) -> Result<impl Iterator<Item = Result<Vec<String>, Error>>, Error> {
    const OPTIONS: FormatOptions = FormatOptions::new();
    let mut columns: Vec<Cell> = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        columns.push(if field.data_type().is_nested() {
            let mut encoder = json_encoder(field, column)?;
            Box::new(move |row| {
                let mut bytes = Vec::new();
                if !encoder.is_null(row) {
                    encoder.encode(row, &mut bytes);
                }
                Ok(String::from_utf8(bytes)?)
            })
        } else {
            let formatter = ArrayFormatter::try_new(column, &OPTIONS).map_err(failed)?;
            Box::new(move |row| formatter.value(row).try_to_string())
        });
    }
    Ok((0..batch.num_rows())
        .map(move |row| columns.iter_mut().map(|cell| cell(row).map_err(failed)).collect()))
}

impl Answer {
    pub fn write_csv<E: From<Error> + From<io::Error>>(self, out: impl Write) -> Result<(), E> {
        let fields = self.schema.fields();
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(fields.iter().map(|field| as_text(field.name()))).map_err(cause)?;
        for batch in self.batches {
            for cells in text_rows(&batch?)? {
                let safe = |(cell, field): (String, &FieldRef)| {
                    if field.data_type().is_numeric() { cell } else { as_text(&cell) }
                };
                csv.write_record(cells?.into_iter().zip(fields).map(safe)).map_err(cause)?;
            }
        }
        Ok(csv.flush()?)
    }
}

/// With a quote in front if a spreadsheet would take it for a formula.
fn as_text(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{}", if is_formula { "'" } else { "" }, printable_lines(cell))
}

/// The I/O error itself, so that a closed pipe is known as such.
fn cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
