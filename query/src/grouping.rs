//! A query that groups rows reads text as views into Parquet's pages, which spares a copy of every value.
//! Its answer has the types that any other query's would.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;

use crate::catalog::Catalog;
use crate::{Engine, RUNTIME, plan_to_read};

fn groups_rows(plan: &LogicalPlan) -> bool {
    let has_groups = plan.exists(|it| Ok(matches!(it, LogicalPlan::Aggregate(_))));
    has_groups.unwrap_or(false)
}

impl Engine {
    /// Another plan for `sql`, if `plan` groups rows of local files, and the types that `plan` gives.
    pub(crate) fn with_views(
        &self,
        sql: &str,
        plan: &LogicalPlan,
    ) -> Option<(LogicalPlan, Schema)> {
        let snapshot = self.snapshot();
        let is_local = !snapshot.is_merged && !snapshot.is_limited();
        if !(self.is_asked_by_user && is_local && groups_rows(plan)) {
            return None;
        }
        let context = crate::context(Catalog { has_views: true, ..self.catalog.clone() }).ok()?;
        let state = context.state();
        let other = RUNTIME.block_on(plan_to_read(&state, sql)).ok()?;
        // Only coercion shows the true types, and whether every function takes a view.
        let coerced = |plan: &LogicalPlan| {
            state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| ()).ok()
        };
        let types = coerced(&other).and(coerced(plan))?.schema().as_arrow().clone();
        Some((other, types))
    }
}

/// `schema`, with the types of `wanted`.
pub fn retyped(schema: &Schema, wanted: &Schema) -> SchemaRef {
    let field = |(own, wanted): (&FieldRef, &FieldRef)| {
        own.as_ref().clone().with_data_type(wanted.data_type().clone())
    };
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().zip(wanted.fields()).map(field))))
}

pub fn cast_to(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns =
        columns.map(|(column, field)| cast(column, field.data_type())).collect::<Result<_, _>>()?;
    RecordBatch::try_new(schema.clone(), columns)
}
