//! SQL over a snapshot of the store. A query can only read, and only the store.

mod catalog;
mod cells;
mod chores;
#[cfg(feature = "cluster")]
pub mod cluster;
mod describe;
mod error;
mod functions;
mod grouping;
mod listings;
mod narrowing;
mod reader;
mod scan;
mod scope;
mod script;
mod size;
mod views;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::json::WriterBuilder;
use datafusion::arrow::json::writer::JsonArray;
use datafusion::catalog::SchemaProvider;
use datafusion::error::DataFusionError;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::scalar::ScalarValue;
use futures::future::{Either, pending, select};
use futures::{FutureExt, StreamExt};
use porthole_store::{Snapshot, Store};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use catalog::Catalog;
pub use catalog::names;
pub use cells::{json_encoder, text_rows};
pub use error::{Error, Mistake};
pub use functions::{Families, Rarities, credential_marks, functions};
pub use listings::Filter;
pub use narrowing::Narrowing;
pub use script::{Script, split_statements};
pub use views::{summary_sql, view_sql};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new().expect("threads can be started"));

/// Every query of one engine sees the same rows.
pub struct Engine {
    catalog: Catalog,
    context: SessionContext,
    interruptible: bool,
    /// If so, its queries are few, and may be large.
    is_asked_by_user: bool,
    #[cfg(feature = "cluster")]
    cluster: Option<cluster::Cluster>,
}

/// A query's rows, which are computed as they are read.
pub struct Answer {
    pub schema: SchemaRef,
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch, Error>>>,
}

impl Answer {
    /// Computes every row now, so that a failure comes before any is shown.
    pub fn gathered(self) -> Result<Self, Error> {
        let batches: Vec<_> = self.batches.collect::<Result<_, _>>()?;
        Ok(Self { schema: self.schema, batches: Box::new(batches.into_iter().map(Ok)) })
    }
}

impl From<RecordBatch> for Answer {
    fn from(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: Box::new([Ok(batch)].into_iter()) }
    }
}

/// Text as an SQL string.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Some columns of rows that are in no store.
pub fn select_from(columns: &str, rows: RecordBatch) -> Result<Answer, Error> {
    let engine = Engine::of(Snapshot::default())?;
    let memory = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    memory.register_batch("given", rows).map_err(Error::failed)?;
    Engine { context: memory, ..engine }.query(&format!("select {columns} from given"))
}

/// Refuses whatever is not a query, or is too large.
pub async fn plan_to_read(state: &SessionState, sql: &str) -> Result<LogicalPlan, DataFusionError> {
    size::check(sql)?;
    let plan = state.create_logical_plan(sql).await?;

    let read_only =
        SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    read_only
        .verify_plan(&plan)
        .map_err(|_| DataFusionError::Plan("a query can only read the record".into()))?;
    Ok(plan)
}

fn context(catalog: Catalog) -> Result<SessionContext, DataFusionError> {
    let config = SessionConfig::new()
        .with_information_schema(true)
        // It skips rows by the greatest value so far, and takes no notice of an aggregate's `filter`.
        // It gives two columns one name, where a map is read through a view that joins.
        .set_bool("datafusion.optimizer.enable_leaf_expression_pushdown", false)
        .set_bool("datafusion.optimizer.enable_aggregate_dynamic_filter_pushdown", false)
        .set_bool("datafusion.sql_parser.collect_spans", true);
    // A false index could hide true rows. It is consulted only for a filter that reaches the scan.
    let mut state = SessionStateBuilder::new().with_config(config).with_default_features();
    if catalog.snapshot.is_foreign {
        let mut rules = PhysicalOptimizer::new().rules;
        rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
        state = state.with_physical_optimizer_rules(rules);
    }
    let context = SessionContext::new_with_state(state.build());
    let snapshot = catalog.snapshot.clone();
    let source: functions::Source = Arc::new(move || Ok(snapshot.clone()));
    functions::stored_in(&source).into_iter().for_each(|function| context.register_udf(function));
    context
        .catalog("datafusion")
        .expect("the default catalog")
        .register_schema("public", Arc::new(catalog))?;
    Ok(context)
}

impl Engine {
    pub fn open(store: &Store) -> Result<Self, Error> {
        Self::of(store.snapshot()?)
    }

    pub fn of(snapshot: Snapshot) -> Result<Self, Error> {
        Self::over(Catalog {
            snapshot: Arc::new(snapshot),
            session: None,
            narrowing: Arc::default(),
            has_views: false,
        })
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.catalog.snapshot
    }

    /// Does `work` again without each damaged file that it meets, and has `skipped` name that file.
    pub fn around_damage<T>(
        &self,
        mut skipped: impl FnMut(&porthole_store::Error),
        work: impl Fn(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut rest: Option<Self> = None;
        loop {
            let engine = rest.as_ref().unwrap_or(self);
            let result = work(engine);
            let Err(Error::Store(damage @ porthole_store::Error::Damaged { path, .. })) = &result
            else {
                return result;
            };
            let Some(snapshot) = engine.snapshot().without(path) else { return result };
            skipped(damage);
            rest =
                Some(Self::over(Catalog { snapshot: Arc::new(snapshot), ..self.catalog.clone() })?);
        }
    }

    /// The same snapshot, as if it had only this session.
    pub fn only(&self, session_id: &str) -> Result<Self, Error> {
        Self::over(Catalog { session: Some(session_id.to_owned()), ..self.catalog.clone() })
    }

    /// The same snapshot, as if it had only these rows. It replaces any earlier narrowing.
    pub fn narrowed(&self, narrowing: Narrowing) -> Result<Self, Error> {
        Self::over(Catalog { narrowing: Arc::new(narrowing), ..self.catalog.clone() })
    }

    fn over(catalog: Catalog) -> Result<Self, Error> {
        Ok(Self {
            context: context(catalog.clone()).map_err(Error::failed)?,
            catalog,
            interruptible: false,
            is_asked_by_user: false,
            #[cfg(feature = "cluster")]
            cluster: None,
        })
    }

    /// The same snapshot, whose files are read one after another, so that a session's rows come in order.
    pub fn serial(&self) -> Result<Self, Error> {
        let engine = Self::over(self.catalog.clone())?;
        engine.context.state_ref().write().config_mut().options_mut().execution.target_partitions =
            1;
        Ok(engine)
    }

    /// From now on, Ctrl-C ends a query and not the process.
    pub fn interruptible(self) -> Self {
        Self { interruptible: true, ..self }
    }

    /// A query that needs more memory for its sorts, joins and groups fails, and spills nothing to disk.
    pub fn within_memory(self, bytes: usize) -> Result<Self, Error> {
        let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
        let limits = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(GreedyMemoryPool::new(bytes)))
            .with_disk_manager_builder(no_disk);
        let state = SessionStateBuilder::new_from_existing(self.context.state());
        let state = state.with_runtime_env(limits.build_arc().map_err(Error::failed)?).build();
        Ok(Self { context: SessionContext::new_with_state(state), ..self })
    }

    /// What `$1`, `$2` and so on stand for, as far as the query shows.
    pub fn parameters(&self, sql: &str) -> Result<Schema, Error> {
        let plan = RUNTIME.block_on(plan_to_read(&self.context.state(), sql));
        let types = match plan.and_then(|it| it.get_parameter_types()) {
            Ok(types) => types,
            // It says what is wrong, unless this is `describe`.
            Err(_) => self.query(sql).map(|_| Default::default())?,
        };
        let mut types = Vec::from_iter(types);
        types.sort_by_key(|(name, _)| (name.len(), name.clone()));
        let field = |(name, kind): (String, Option<DataType>)| {
            Field::new(name, kind.unwrap_or(DataType::Utf8), true)
        };
        Ok(Schema::new(Vec::from_iter(types.into_iter().map(field))))
    }

    pub fn query(&self, sql: &str) -> Result<Answer, Error> {
        self.query_with(sql, &[])
    }

    /// Each parameter is the first value of an array.
    pub fn query_with(&self, sql: &str, parameters: &[ArrayRef]) -> Result<Answer, Error> {
        let words = sql.trim().trim_end_matches(';').to_lowercase();
        match words.split_whitespace().take(4).collect::<Vec<_>>()[..] {
            ["describe" | "desc"] | ["show", "tables"] => return Ok(describe::everything().into()),
            ["describe" | "desc", name] | ["describe" | "desc", "table", name] => {
                return self.describe(name.trim_matches('"'));
            }
            _ => {}
        }
        let mistake = |error| Error::Mistake(Mistake::in_query(sql, &error));
        let mut plan =
            RUNTIME.block_on(plan_to_read(&self.context.state(), sql)).map_err(mistake)?;
        let mut types = None;
        if parameters.is_empty() {
            if let Some((other, wanted)) = self.with_views(sql, &plan) {
                (plan, types) = (other, Some(wanted));
            }
        } else {
            let values = parameters.iter().map(|it| ScalarValue::try_from_array(it, 0));
            let values = values.collect::<Result<Vec<_>, _>>();
            plan = values.and_then(|values| plan.with_param_values(values)).map_err(mistake)?;
        }
        let start = async {
            let context = self.context.clone();
            #[cfg(feature = "cluster")]
            let context = match &self.cluster {
                Some(cluster) => cluster.context_for(&plan, &context).await?,
                None => context,
            };
            context.execute_logical_plan(plan).await?.execute_stream().await
        };
        let mut stream = RUNTIME.block_on(start).map_err(|error| match error.find_root() {
            DataFusionError::External(_) => Error::failed(error),
            _ => mistake(error),
        })?;
        let retyped = types.map(|it| grouping::retyped(&stream.schema(), &it));
        let schema = retyped.clone().unwrap_or_else(|| stream.schema());
        let as_promised = move |batch| match &retyped {
            Some(schema) => Ok(grouping::cast_to(&batch, schema)?),
            None => Ok(batch),
        };
        let interrupt =
            if self.interruptible { tokio::signal::ctrl_c().boxed() } else { pending().boxed() };
        let mut interrupt = interrupt.fuse();
        let next = move || match RUNTIME.block_on(select(&mut interrupt, stream.next())) {
            Either::Left(_) => Some(Err(Error::Failed("it was interrupted".to_owned()))),
            Either::Right((batch, _)) => {
                batch.map(|batch| batch.and_then(&as_promised).map_err(Error::failed))
            }
        };
        let batches = std::iter::from_fn(next);
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster.clone() {
            let batches = Box::new(batches.map(move |it| it.map_err(|error| cluster.blame(error))));
            return Ok(Answer { schema, batches });
        }
        Ok(Answer { schema, batches: Box::new(batches) })
    }

    /// The rows of a small answer, as structs whose fields are its columns.
    pub fn rows<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>, Error> {
        let failed = |error: &dyn std::fmt::Display| Error::Failed(error.to_string());
        let mut json =
            WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
        for batch in self.query(sql)?.batches {
            json.write(&batch?).map_err(|error| failed(&error))?;
        }
        json.finish().map_err(|error| failed(&error))?;
        serde_json::from_slice(&json.into_inner()).map_err(|error| failed(&error))
    }

    fn describe(&self, name: &str) -> Result<Answer, Error> {
        match RUNTIME.block_on(self.catalog.table(name)).map_err(Error::failed)? {
            Some(table) => Ok(describe::columns(name, &table.schema()).into()),
            None => Err(Error::Mistake(Mistake::plain(error::no_such_table(name)))),
        }
    }
}
