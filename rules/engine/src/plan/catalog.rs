//! What a rule's SQL can name. No table here leads to a file.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, Session, TableProvider};
use datafusion::common::{internal_err, plan_err};
use datafusion::datasource::{MemTable, ViewTable, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::ScalarUDF;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use porthole_schema::{Table, tables};

/// Rules and people add to these after the rows that rules are given.
const AFTERTHOUGHTS: [&str; 8] = [
    "findings",
    "decisions",
    "assignments",
    "actions",
    "incidents",
    "exceptions",
    "access_log",
    "sessions",
];

pub fn state(functions: Arc<[ScalarUDF]>, lists: BTreeMap<String, RecordBatch>) -> SessionState {
    let state = without_lists(&functions);
    let schema = MemorySchemaProvider::new();
    for (name, list) in lists {
        let table = MemTable::try_new(list.schema(), vec![vec![list]]).expect("its own schema");
        schema.register_table(name, Arc::new(table)).expect("each name once");
    }
    register(&state, "lists", Arc::new(schema));
    state
}

fn without_lists(functions: &Arc<[ScalarUDF]>) -> SessionState {
    let config = SessionConfig::new()
        .with_target_partitions(1)
        .set_bool("datafusion.sql_parser.collect_spans", true)
        .set_usize("datafusion.optimizer.max_passes", 2)
        .set_bool("datafusion.optimizer.enable_leaf_expression_pushdown", false)
        // A plan is run again and again, and these two keep state in it.
        .set_bool("datafusion.execution.enable_recursive_ctes", false)
        .set_bool("datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery", false);
    let config = ["", "topk_", "join_", "aggregate_"].iter().fold(config, |config, kind| {
        config
            .set_bool(&format!("datafusion.optimizer.enable_{kind}dynamic_filter_pushdown"), false)
    });
    let mut builder = SessionStateBuilder::new().with_config(config).with_default_features();
    let own = functions.iter().cloned().map(Arc::new);
    builder.scalar_functions().get_or_insert_default().extend(own);
    let state = builder.build();
    register(&state, "public", Arc::new(Record(functions.clone())));
    state
}

fn register(state: &SessionState, name: &str, schema: Arc<dyn SchemaProvider>) {
    let catalog = state.catalog_list().catalog("datafusion").expect("the default catalog");
    catalog.register_schema(name, schema).expect("it is in memory");
}

/// The event table that a plan is a scan of.
pub fn event_table(plan: &LogicalPlan) -> Option<&'static Table> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    let provider = source_as_provider(&scan.source).ok()?;
    Some((&*provider as &dyn Any).downcast_ref::<Events>()?.table)
}

struct Record(Arc<[ScalarUDF]>);

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Record")
    }
}

#[async_trait]
impl SchemaProvider for Record {
    fn table_names(&self) -> Vec<String> {
        tables::ALL.iter().map(|table| table.name.to_owned()).collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        tables::named(name).is_some()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if AFTERTHOUGHTS.contains(&name) {
            return plan_err!(
                "a rule cannot read `{name}`, which changes after the rules have run"
            );
        }
        if let Some(table) = tables::named(name) {
            return Ok(Some(Arc::new(Events { table, schema: table.schema() })));
        }
        let is_readable = |table: &Table| !AFTERTHOUGHTS.contains(&table.name);
        let Some(sql) = porthole_query::view_sql(name, is_readable) else { return Ok(None) };
        let plan = without_lists(&self.0).create_logical_plan(&sql).await?;
        Ok(Some(Arc::new(ViewTable::new(plan, None))))
    }
}

/// Has no rows. It takes every filter, so that the optimiser gathers each step's at its scan.
struct Events {
    table: &'static Table,
    schema: SchemaRef,
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.table.name)
    }
}

#[async_trait]
impl TableProvider for Events {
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
        let support = |filter: &&Expr| match super::growth::has_subquery(filter) {
            true => TableProviderFilterPushDown::Unsupported,
            false => TableProviderFilterPushDown::Exact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        internal_err!("a scan of {} did not become a step", self.table.name)
    }
}
