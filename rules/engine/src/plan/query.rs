//! The rest of a rule's query, run on hits, within limits of time and memory.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::Poll;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Int64Type, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan, cast};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::StreamExt;
use porthole_schema::text;

use crate::allowance::Deadline;

const MEMORY_MIB: usize = 256;
const EVIDENCE_LIMIT: usize = 20;
const SUMMARY_LIMIT: usize = 1000;

/// With no disk, a query that outgrows its memory fails.
static LIMITS: LazyLock<Arc<RuntimeEnv>> = LazyLock::new(|| {
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let limits = RuntimeEnvBuilder::new()
        .with_memory_limit(MEMORY_MIB << 20, 1.0)
        .with_disk_manager_builder(no_disk);
    limits.build_arc().expect("it touches nothing")
});

thread_local! {
    static RUNTIME: tokio::runtime::Runtime =
        tokio::runtime::Builder::new_current_thread().build().expect("it opens nothing");
}

/// A row of the answer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    /// In order, and not empty.
    pub evidence: Vec<i64>,
    pub summary: Option<String>,
}

pub struct Query {
    logical: LogicalPlan,
    state: Arc<SessionState>,
    /// Whether a NULL key stands for no key. Otherwise it is one group, as in SQL.
    is_per_row: bool,
    /// Most rules never have a hit.
    physical: OnceLock<Result<Arc<dyn ExecutionPlan>, Arc<DataFusionError>>>,
}

/// Narrows a rule's columns to `evidence`, and `key` and `summary` if it has them.
pub fn with_known_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    let column = |name| {
        let named =
            plan.schema().iter().filter(|(_, field)| field.name().eq_ignore_ascii_case(name));
        named
            .last()
            .map(|(table, field)| (Expr::Column((table, field).into()), field.data_type().clone()))
    };
    let evidence = match (column("evidence"), column("seq")) {
        (Some((list, DataType::List(item))), _) if item.data_type().is_integer() => list,
        (Some((one, kind)), _) | (_, Some((one, kind))) if kind.is_integer() => {
            make_array(vec![one])
        }
        _ => {
            return plan_err!(
                "a rule must give its evidence: a column `seq`, or a list of them called `evidence`"
            );
        }
    };
    let evidence = cast(evidence, DataType::new_list(DataType::Int64, true)).alias("evidence");
    let texts = ["key", "summary"]
        .into_iter()
        .filter_map(|name| Some(cast(column(name)?.0, DataType::Utf8).alias(name)));
    let columns = Vec::from_iter(texts.chain([evidence]));
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}

/// A scan of the hits of step number `step`, in place of a scan of its table.
pub fn over_hits(scan: TableScan, step: usize) -> Result<LogicalPlan> {
    let schema = scan.projected_schema.inner().clone();
    let table =
        StreamingTable::try_new(schema.clone(), vec![Arc::new(StepSource { step, schema })])?;
    LogicalPlanBuilder::scan(scan.table_name, provider_as_source(Arc::new(table)), None)?.build()
}

/// By step.
struct Inputs(Vec<Vec<RecordBatch>>);

#[derive(Debug)]
struct StepSource {
    step: usize,
    schema: SchemaRef,
}

impl PartitionStream for StepSource {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let inputs = context.session_config().get_extension::<Inputs>().expect("`run` sets them");
        let batches = futures::stream::iter(inputs.0[self.step].clone()).map(Ok);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

impl Query {
    pub fn new(logical: LogicalPlan, state: Arc<SessionState>, is_per_row: bool) -> Self {
        Self { logical, state, is_per_row, physical: OnceLock::new() }
    }

    fn physical(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let make = || {
            let planning =
                self.state.query_planner().create_physical_plan(&self.logical, &*self.state);
            // A join can compute for ever without reading a row, so every node must look at the clock.
            let yielding = |node| {
                Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as Arc<dyn ExecutionPlan>))
            };
            Ok(RUNTIME.with(|runtime| runtime.block_on(planning))?.transform_up(yielding)?.data)
        };
        let planned = self.physical.get_or_init(|| make().map_err(Arc::new));
        reset_plan_states(planned.clone().map_err(DataFusionError::Shared)?)
    }

    /// Offers each row's key to `wanted`, and gives `take` those that it wants, until that says to stop.
    pub fn run(
        &self,
        inputs: Vec<Vec<RecordBatch>>,
        deadline: Deadline,
        wanted: impl Fn(&str) -> bool,
        mut take: impl FnMut(String, Candidate) -> Result<bool>,
    ) -> Result<()> {
        let config = self.state.config().clone().with_extension(Arc::new(Inputs(inputs)));
        let context = TaskContext::new(
            None,
            String::new(),
            config,
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            LIMITS.clone(),
        );
        let plan = self.physical()?;
        let read = async {
            let mut answer = execute_stream(plan, Arc::new(context))?;
            while let Some(batch) = answer.next().await.transpose()? {
                let texts = |name| batch.column_by_name(name).map(AsArray::as_string::<i32>);
                let (keys, summaries, lists) =
                    (texts("key"), texts("summary"), batch["evidence"].as_list::<i32>());
                for row in 0..batch.num_rows() {
                    let key = keys.filter(|keys| keys.is_valid(row) || !self.is_per_row);
                    let key = key.map(|keys| if keys.is_valid(row) { keys.value(row) } else { "" });
                    if key.is_some_and(|key| !wanted(key)) {
                        continue;
                    }
                    // An aggregate gives a row even of nothing.
                    let Some(evidence) = evidence(&lists.value(row)) else { continue };
                    let key = key.map_or_else(|| format!("{evidence:?}"), str::to_owned);
                    let summary = summaries
                        .filter(|it| it.is_valid(row))
                        .map(|it| text::shorten(it.value(row), SUMMARY_LIMIT).into_owned());
                    if wanted(&key) && !take(key, Candidate { evidence, summary })? {
                        return Ok(());
                    }
                }
            }
            Ok(())
        };
        // The plan yields every so many batches, and is polled again at once.
        let mut read = std::pin::pin!(read);
        let in_time = std::future::poll_fn(|waker| match deadline.check() {
            Ok(()) => read.as_mut().poll(waker),
            late => Poll::Ready(late),
        });
        RUNTIME.with(|runtime| runtime.block_on(in_time)).map_err(|error| match error.find_root() {
            DataFusionError::ResourcesExhausted(_) => {
                exec_datafusion_err!("it needed more than {MEMORY_MIB} MiB of memory")
            }
            _ => error,
        })
    }
}

fn evidence(list: &dyn Array) -> Option<Vec<i64>> {
    let mut seqs = Vec::from_iter(list.as_primitive::<Int64Type>().iter().flatten());
    seqs.sort_unstable();
    seqs.dedup();
    if seqs.len() > EVIDENCE_LIMIT {
        seqs.drain(EVIDENCE_LIMIT - 1..seqs.len() - 1);
    }
    (!seqs.is_empty()).then_some(seqs)
}
