//! An event table: its Parquet files, and the rows that are still in a log.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::union::UnionExec;
use futures::{TryStreamExt, stream};
use porthole_schema::{SessionId, Table};
use porthole_store::Snapshot;

use crate::chores::{Chore, ChoresExec};
use crate::reader::Readers;
use crate::{grouping, scope};

pub struct EventTable {
    table: &'static Table,
    schema: SchemaRef,
    snapshot: Arc<Snapshot>,
}

impl EventTable {
    pub fn new(table: &'static Table, snapshot: Arc<Snapshot>) -> Self {
        Self { table, schema: table.schema(), snapshot }
    }

    /// Only for a snapshot that is neither merged nor limited.
    pub fn with_views(self) -> Self {
        Self { schema: transform_schema_to_view(&self.schema).into(), ..self }
    }

    /// The store leaves out what is hidden. A filter here could be moved past an expression whose error quotes a hidden row.
    fn within_limits(
        &self,
        wanted: &dyn Fn(&str) -> bool,
        projection: Option<&Vec<usize>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let is_read = |index: &usize| projection.is_none_or(|it| it.contains(index));
        let columns =
            self.table.columns().enumerate().filter(|it| is_read(&it.0)).map(|it| it.1.name);
        let sessions = self
            .snapshot
            .sessions()
            .map_err(external)?
            .keys()
            .map(SessionId::as_str)
            .chain([SessionId::STORE]);
        let rows = Limited {
            rows: Self::new(self.table, self.snapshot.clone()),
            columns: columns.collect(),
            sessions: sessions.filter(|id| wanted(id)).map(str::to_owned).collect(),
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            self.schema(),
            vec![Arc::new(rows)],
            projection,
            [],
            false,
            None,
        )?))
    }
}

#[derive(Debug)]
struct Limited {
    rows: EventTable,
    columns: Vec<&'static str>,
    sessions: HashSet<String>,
}

impl PartitionStream for Limited {
    fn schema(&self) -> &SchemaRef {
        &self.rows.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let EventTable { table, schema, snapshot } = &self.rows;
        let batches = snapshot.scan(table, &|id| self.sessions.contains(id), &self.columns);
        let batches = stream::iter([batches.map(stream::iter)]).try_flatten().map_err(external);
        Box::pin(RecordBatchStreamAdapter::new(schema.clone(), batches))
    }
}

impl fmt::Debug for EventTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.table.name)
    }
}

/// What a filter is for every row of a session, if `session_id` alone decides that.
fn for_session(filter: &Expr, session: &str) -> Option<bool> {
    let is_session = |expr: &Expr| expr.try_as_col().is_some_and(|it| it.name == "session_id");
    let is_it = |expr: &Expr| Some(expr.as_literal()?.try_as_str()?? == session);
    match filter {
        Expr::InList(InList { expr, list, negated }) if is_session(expr) => {
            Some(list.iter().try_fold(false, |found, it| Some(found | is_it(it)?))? != *negated)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Eq if is_session(left) => is_it(right),
            Operator::NotEq if is_session(left) => is_it(right).map(|it| !it),
            Operator::And | Operator::Or => {
                let (sides, decisive) =
                    ([left, right].map(|it| for_session(it, session)), Some(*op == Operator::Or));
                if sides.contains(&decisive) { decisive } else { sides[0].and(sides[1]) }
            }
            _ => None,
        },
        _ => None,
    }
}

pub fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

#[async_trait]
impl TableProvider for EventTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = |id: &str| filters.iter().all(|filter| for_session(filter, id) != Some(false));
        if self.snapshot.is_merged {
            let projection =
                projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
            let schema = self.schema.project(&projection)?;
            let columns = Vec::from_iter(schema.fields().iter().map(|it| it.name().as_str()));
            let readings =
                self.snapshot.readings(self.table, &wanted, &columns).map_err(external)?;
            let chores = readings.into_iter().map(Chore::Read).collect();
            return Ok(ChoresExec::of(
                chores,
                projection,
                schema.into(),
                state.config().target_partitions(),
            ));
        } else if self.snapshot.is_limited() {
            return self.within_limits(&wanted, projection);
        }
        let logged = self.snapshot.logged(self.table, &wanted).map_err(external)?;
        let logged = logged.iter().map(|it| grouping::cast_to(it, &self.schema));
        let logged = logged.collect::<Result<Vec<_>, _>>()?;
        let files = match filters.iter().find_map(scope::named) {
            Some(ids) => {
                let ids = Vec::from_iter(ids.iter().map(SessionId::as_str).filter(|id| wanted(id)));
                self.snapshot.files_among(Some(self.table), &ids).map_err(external)?
            }
            None => self.snapshot.files(self.table, &wanted).into_iter().cloned().collect(),
        };
        let (readers, files) = Readers::of(files, &|id| self.snapshot.is_foreign || wanted(id));
        let mut parts: Vec<Arc<dyn ExecutionPlan>> = Vec::new();
        if !files.is_empty() {
            let source = ParquetSource::new(self.schema())
                .with_parquet_file_reader_factory(Arc::new(readers));
            let source = Arc::new(source);
            let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source)
                .with_file_groups(
                    FileGroup::new(files).split_files(state.config().target_partitions()),
                )
                .with_projection_indices(projection.cloned())?;
            parts.push(DataSourceExec::from_data_source(scan.build()));
        }
        if parts.is_empty() || !logged.is_empty() {
            parts.push(MemorySourceConfig::try_new_exec(
                &[logged],
                self.schema(),
                projection.cloned(),
            )?);
        }
        UnionExec::try_new(parts)
    }
}
