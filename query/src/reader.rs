//! Gives DataFusion a snapshot's files. The store finds each wherever compaction has moved it, and
//! checks every block that is read.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderOptions, RowSelection, RowSelector};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader,
};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use porthole_schema::SessionId;
use porthole_store::{Contents, Stored};

use crate::scan::external;

const FOOTER_GUESS: usize = 64 << 10;

pub struct Readers(Vec<Stored>);

struct Reader {
    contents: Contents,
    length: u64,
    /// If so, it needs to know where each page starts.
    skips_rows: bool,
}

/// `None` if all its rows are wanted.
fn rows_of(stored: &Stored, wanted: &dyn Fn(&str) -> bool) -> Option<ParquetRowSelection> {
    let choose = |(id, rows): (Option<&SessionId>, u64)| RowSelector {
        row_count: rows as usize,
        skip: !id.is_some_and(|it| wanted(it.as_str())),
    };
    let selection = RowSelection::from_iter(stored.file.runs().map(choose));
    (selection.skipped_row_count() > 0).then(|| selection.into())
}

impl Readers {
    /// DataFusion knows each file by its place in the list, and reads only the rows of `wanted` sessions.
    pub fn of(files: Vec<Stored>, wanted: &dyn Fn(&str) -> bool) -> (Self, Vec<PartitionedFile>) {
        let named = |(index, it): (usize, &Stored)| {
            let file = PartitionedFile::new(index.to_string(), it.file.bytes);
            rows_of(it, wanted).into_iter().fold(file, PartitionedFile::with_extension)
        };
        let named = files.iter().enumerate().map(named).collect();
        (Self(files), named)
    }
}

impl fmt::Debug for Readers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} files", self.0.len())
    }
}

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _partition: usize,
        file: PartitionedFile,
        _footer_bytes: Option<usize>,
        _metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let stored = &self.0[file.path().as_ref().parse::<usize>().map_err(external)?];
        Ok(Box::new(Reader {
            contents: stored.open().map_err(external)?,
            length: stored.file.bytes,
            skips_rows: file.extension::<ParquetRowSelection>().is_some(),
        }))
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        let bytes = self.contents.read(range).map_err(|error| ParquetError::External(error.into()));
        std::future::ready(bytes).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let (length, options) = (self.length, options.cloned().unwrap_or_default());
        let reader = ParquetMetaDataReader::new()
            .with_prefetch_hint(Some(FOOTER_GUESS))
            .with_column_index_policy(options.column_index_policy())
            .with_offset_index_policy(if self.skips_rows {
                PageIndexPolicy::Optional
            } else {
                options.offset_index_policy()
            });
        reader.load_and_finish(self, length).map(|metadata| metadata.map(Arc::new)).boxed()
    }
}
