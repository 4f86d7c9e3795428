//! Rows to Parquet and back, in memory. No file is large enough for that to matter.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::{ParquetError, Result as Decoded};
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{ChunkReader, Length};
use porthole_schema::Table;

use crate::file::{Contents, Part};

const ROW_GROUP_ROWS: usize = 128 << 10;
const ROW_GROUP_BYTES: usize = 64 << 20;
/// Columns that are looked up by exact value, and whose ranges rule out nothing.
const BLOOM_COLUMNS: [&str; 8] =
    ["session_id", "sha256", "path", "remote_ip", "flow_id", "domain", "name", "fingerprint"];
/// Their values repeat in runs, which zstd finds and a dictionary hides from it.
const PLAIN_COLUMNS: [&str; 5] = ["args", "argv", "cmdline", "inode", "requested_path"];
/// Those that Porthole writes have no statistics, and take under 100 bytes.
const LONGEST_PAGE_HEADER: u64 = 4096;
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

pub fn reader<T: ChunkReader + 'static>(file: T) -> Decoded<ParquetRecordBatchReaderBuilder<T>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let columns = reader.metadata().row_groups().iter().flat_map(|group| group.columns());
    let text = columns.filter_map(|column| column.unencoded_byte_array_data_bytes());
    // A workload can repeat a huge command line, which takes no room until it is read.
    let is_wide = text.max() > Some(256 << 20);
    Ok(reader.with_batch_size(if is_wide { 64 } else { 8192 }))
}

/// It reads no row group that has none of them.
pub fn chosen_rows(
    file: impl ChunkReader + 'static,
    mut rows: RowSelection,
) -> Decoded<ParquetRecordBatchReader> {
    let (reader, mut groups, mut within) = (reader(file)?, Vec::new(), Vec::new());
    for (index, group) in reader.metadata().row_groups().iter().enumerate() {
        let own = rows.split_off(group.num_rows() as usize);
        if own.selects_any() {
            groups.push(index);
            within.extend(own.iter());
        }
    }
    reader.with_row_groups(groups).with_row_selection(within.into()).build()
}

impl Length for Contents {
    fn len(&self) -> u64 {
        self.length()
    }
}

impl ChunkReader for Contents {
    type T = Reader<Bytes>;

    /// Only the footer's length and pages' headers are read so.
    fn get_read(&self, start: u64) -> Decoded<Self::T> {
        let length = self.length().saturating_sub(start).min(LONGEST_PAGE_HEADER);
        Ok(self.get_bytes(start, length as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Decoded<Bytes> {
        let read = self.read(start..start.saturating_add(length as u64));
        read.map_err(|_| {
            ParquetError::General(format!("its bytes from {start} are not as they were written"))
        })
    }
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{AsArray, Int64Array};
    use arrow::datatypes::Int64Type;
    use parquet::arrow::arrow_reader::RowSelector;

    use super::*;

    #[test]
    fn chosen_rows_come_from_any_row_group() {
        let column = Arc::new(Int64Array::from_iter_values(0..50)) as _;
        let batch = RecordBatch::try_from_iter([("n", column)]).unwrap();
        let small = WriterProperties::builder().set_max_row_group_row_count(Some(8)).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(small)).unwrap();
        writer.write(&batch).unwrap();
        let (file, mut random) =
            (Bytes::from(writer.into_inner().unwrap()), fastrand::Rng::with_seed(16));
        for _ in 0..200 {
            let kept = [(); 10].map(|()| random.u8(..4) == 0);
            let rows = kept.map(|it| RowSelector { row_count: 5, skip: !it }).into_iter().collect();
            let numbers = |it: RecordBatch| it["n"].as_primitive::<Int64Type>().values().to_vec();
            let read = chosen_rows(file.clone(), rows).unwrap().flat_map(|it| numbers(it.unwrap()));
            assert!(read.eq((0..50).filter(|it| kept[*it as usize / 5])), "{kept:?}");
        }
    }
}
