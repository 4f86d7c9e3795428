//! Rows to Parquet and back, in memory. No file is large enough for that to matter.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::WriterProperties;
use porthole_schema::Table;

use crate::file::Part;

const ROW_GROUP_ROWS: usize = 128 << 10;
const ROW_GROUP_BYTES: usize = 64 << 20;
/// Columns that are looked up by exact value, and whose ranges rule out nothing.
const BLOOM_COLUMNS: [&str; 8] =
    ["session_id", "sha256", "path", "remote_ip", "flow_id", "domain", "name", "fingerprint"];
/// Their values repeat in runs, which zstd finds and a dictionary hides from it.
const PLAIN_COLUMNS: [&str; 5] = ["args", "argv", "cmdline", "inode", "requested_path"];
const CANNOT_FAIL: &str = "the rows have the table's schema, and go to memory";

pub struct Encoded {
    pub bytes: Vec<u8>,
    pub parts: Vec<Part>,
}

pub struct Encoder {
    writer: ArrowWriter<Vec<u8>>,
    pub parts: Vec<Part>,
}

impl Encoder {
    pub fn new(table: &Table) -> Self {
        let writer = ArrowWriter::try_new(Vec::new(), table.schema(), Some(properties(table)));
        Self { writer: writer.expect(CANNOT_FAIL), parts: Vec::new() }
    }

    pub fn write(&mut self, batch: &RecordBatch) {
        self.writer.write(batch).expect(CANNOT_FAIL);
    }

    /// An estimate, mostly from before compression.
    pub fn bytes(&self) -> usize {
        self.writer.bytes_written() + self.writer.in_progress_size()
    }

    pub fn finish(self) -> Encoded {
        Encoded { bytes: self.writer.into_inner().expect(CANNOT_FAIL), parts: self.parts }
    }
}

fn properties(table: &Table) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(3).expect("a level that zstd has")))
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
    for field in table.schema().fields() {
        let name = field.name().as_str();
        if name == "seq" || matches!(field.data_type(), DataType::Timestamp(..)) {
            properties = properties
                .set_column_dictionary_enabled(name.into(), false)
                .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
        } else if PLAIN_COLUMNS.contains(&name) {
            let leaf = match field.data_type() {
                DataType::List(item) => vec![name, "list", item.name()],
                _ => vec![name],
            };
            let leaf = Vec::from_iter(leaf.into_iter().map(str::to_owned));
            properties = properties.set_column_dictionary_enabled(leaf.into(), false);
        } else if BLOOM_COLUMNS.contains(&name) {
            properties = properties
                .set_column_bloom_filter_enabled(name.into(), true)
                .set_column_bloom_filter_max_ndv(name.into(), ROW_GROUP_ROWS as u64);
        }
    }
    properties.build()
}

pub fn reader(bytes: Bytes) -> parquet::errors::Result<ParquetRecordBatchReaderBuilder<Bytes>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes)?;
    let columns = reader.metadata().row_groups().iter().flat_map(|group| group.columns());
    let text = columns.filter_map(|column| column.unencoded_byte_array_data_bytes());
    // A workload can repeat a huge command line, which takes no room until it is read.
    let is_wide = text.max() > Some(256 << 20);
    Ok(reader.with_batch_size(if is_wide { 64 } else { 8192 }))
}

/// The decoder panics on some malformed files. For one that anybody may have written, that is
/// only another way to say so.
pub fn contained<T, E: ToString>(read: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    thread_local!(static IS_CONTAINED: Cell<bool> = const { Cell::new(false) });
    static HUSHED: Once = Once::new();
    HUSHED.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CONTAINED.get() {
                report(info)
            }
        }));
    });
    IS_CONTAINED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    IS_CONTAINED.set(false);
    result.map_err(|_| "it is not well-formed Parquet".to_owned())?.map_err(|why| why.to_string())
}
