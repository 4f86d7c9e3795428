//! The rows of one table that a rule has any use for.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{filter_record_batch, take_record_batch};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, TableScan};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use porthole_schema::Table;

use super::needles::{self, Needle};
use super::patterns;

/// The columns that every hit begins with. Those that the query reads follow.
pub const ORIGIN: [&str; 5] = ["seq", "ts", "process_id", "pid", "exe"];

pub struct Step {
    pub table: &'static Table,
    /// If there are any, a row without one cannot be a hit.
    pub needles: Option<Vec<Needle>>,
    /// The table's columns that the conditions read.
    pub(super) tested: Vec<usize>,
    /// The cheap ones first. Each sees only the rows that have passed so far.
    conditions: Vec<Arc<dyn PhysicalExpr>>,
    pub(super) kept: Vec<usize>,
}

impl Step {
    pub fn new(table: &'static Table, scan: &TableScan, state: &SessionState) -> Result<Self> {
        let schema = table.schema();
        let mut conditions = Vec::new();
        for filter in &scan.filters {
            conditions.extend(split_conjunction_owned(patterns::compile(filter.clone())?.data));
        }
        let is_text = |needle: &Needle| {
            schema.field_with_name(&needle.column).is_ok_and(|it| it.data_type().is_string())
        };
        let sets = conditions.iter().filter_map(needles::of).filter(|set| set.iter().all(is_text));
        let needles = needles::rarest(sets, |needle| &needle.text);

        let names = BTreeSet::from_iter(
            conditions.iter().flat_map(Expr::column_refs).map(|it| it.name.as_str()),
        );
        let tested =
            names.into_iter().map(|name| schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
        let input = DFSchema::try_from_qualified_schema(
            scan.table_name.clone(),
            &schema.project(&tested)?,
        )?;
        conditions.sort_by_key(cost);
        let costly = conditions.split_off(conditions.partition_point(|it| cost(it) == 0));
        let physical = |condition: Expr| {
            create_physical_expr(&condition, &input, state.execution_props(), &Default::default())
        };
        let conditions = conjunction(conditions)
            .into_iter()
            .chain(costly)
            .map(physical)
            .collect::<Result<_>>()?;

        let read = scan.projected_schema.fields().iter().map(|field| field.name().as_str());
        let kept = ORIGIN
            .into_iter()
            .chain(read)
            .map(|name| schema.index_of(name))
            .collect::<Result<_, _>>()?;
        Ok(Self { table, needles, tested, conditions, kept })
    }

    /// The hits among `rows` of a batch, or in all of it.
    pub fn hits(
        &self,
        batch: &RecordBatch,
        mut rows: Option<UInt32Array>,
    ) -> Result<Option<RecordBatch>> {
        let mut tested = batch.project(&self.tested)?;
        if let Some(rows) = rows.as_ref().filter(|_| !self.tested.is_empty()) {
            tested = take_record_batch(&tested, rows)?;
        }
        for (done, condition) in self.conditions.iter().enumerate() {
            let passed = condition.evaluate(&tested)?.into_array(tested.num_rows())?;
            let passed = passed.as_boolean();
            if passed.true_count() == 0 {
                return Ok(None);
            }
            let row = |index: usize| rows.as_ref().map_or(index as u32, |rows| rows.value(index));
            let indices = passed
                .values()
                .set_indices()
                .filter(|&index| datafusion::arrow::array::Array::is_valid(passed, index));
            rows = Some(UInt32Array::from_iter_values(indices.map(row).collect::<Vec<_>>()));
            if done + 1 < self.conditions.len() {
                tested = filter_record_batch(&tested, passed)?;
            }
        }
        let kept = batch.project(&self.kept)?;
        Ok(Some(rows.map_or(Ok(kept.clone()), |rows| take_record_batch(&kept, &rows))?))
    }
}

fn cost(condition: &Expr) -> u8 {
    let has = |test: fn(&Expr) -> bool| condition.exists(|expr| Ok(test(expr))).unwrap_or(true);
    let walks_ancestors = has(
        |expr| matches!(expr, Expr::ScalarFunction(call) if call.name().starts_with("ancestor")),
    );
    let computes = has(|expr| {
        matches!(expr, Expr::ScalarFunction(_) | Expr::Like(_) | Expr::Case(_) | Expr::Cast(_))
    });
    u8::from(walks_ancestors) + u8::from(computes)
}
