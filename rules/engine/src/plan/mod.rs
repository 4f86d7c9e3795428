//! A rule's query, cut in two: a filter for each table that it reads (a step), and the rest, which
//! runs on the steps' hits alone.

mod catalog;
mod growth;
mod memory;
mod needles;
mod outline;
mod patterns;
mod query;
mod step;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ScalarUDF;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};

use growth::Needs;
pub use outline::{Outline, Planned};
pub use query::{Candidate, Query};
pub use step::{ORIGIN, Step};

#[derive(Clone, Copy)]
pub enum Mode {
    /// Each row is judged alone.
    Filter,
    Window {
        length: Duration,
        /// Whether more rows can only give more keys, so that one run can clear many windows.
        only_grows: bool,
    },
    /// Once, on the whole session.
    AtEnd,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::Window { only_grows: true, .. } => "window",
            Self::Window { .. } => "slow window",
            Self::AtEnd => "at end",
        }
    }
}

/// Each step's table, and the columns that its hits have.
type Shape = Vec<(&'static str, Vec<usize>)>;

pub struct Plan {
    pub mode: Mode,
    pub steps: Vec<Step>,
    pub needs: Needs,
    pub query: Query,
}

impl Plan {
    fn shape(&self) -> Shape {
        self.steps.iter().map(|step| (step.table.name, step.kept.clone())).collect()
    }

    /// Whether content can reach what its query gives.
    pub fn reads_content(&self) -> bool {
        self.steps.iter().any(|step| has_content(step.table, &step.kept))
    }

    /// Whether content can reach any of its expressions.
    pub fn tests_content(&self) -> bool {
        self.reads_content() || self.steps.iter().any(|step| has_content(step.table, &step.tested))
    }
}

fn has_content(table: &porthole_schema::Table, columns: &[usize]) -> bool {
    table
        .columns()
        .enumerate()
        .any(|(index, it)| columns.contains(&index) && table.is_content(it.name))
}

#[derive(Clone)]
pub struct Planner {
    state: Arc<SessionState>,
}

impl Planner {
    pub fn new(functions: Vec<ScalarUDF>, lists: BTreeMap<String, RecordBatch>) -> Self {
        Self { state: Arc::new(catalog::state(functions.into(), lists)) }
    }

    pub fn plan(&self, sql: &str, window: Option<Duration>) -> Result<Plan> {
        let plan = futures::executor::block_on(porthole_query::plan_to_read(&self.state, sql))?;
        refuse_unfit_functions(&plan)?;
        memory::check(&plan)?;
        let plan = query::with_known_columns(plan)?;
        let plan = plan.transform_up_with_subqueries(|plan| match plan {
            LogicalPlan::Filter(_) => plan.map_expressions(patterns::compile),
            _ => Ok(Transformed::no(plan)),
        })?;
        let plan = self.state.optimize(&plan.data)?;

        let shape = growth::of(&plan);
        let needs = shape.as_ref().map_or(Needs::NOTHING, |it| it.needs.clone());
        let key = plan.schema().maybe_index_of_column(&Column::from_name("key"));
        let mode = match (shape, window) {
            (Some(shape), _) if shape.is_per_row => Mode::Filter,
            (_, None) => Mode::AtEnd,
            (_, Some(_)) if key.is_none() => {
                return plan_err!("a rule with a window must give a column `key`");
            }
            (shape, Some(length)) => {
                let shape = shape.filter(|shape| key.is_some_and(|key| shape.is_fixed(key)));
                Mode::Window { length, only_grows: shape.is_some() }
            }
        };
        let mut steps = Vec::new();
        let rest =
            plan.transform_up_with_subqueries(|plan| match (catalog::event_table(&plan), plan) {
                (Some(table), LogicalPlan::TableScan(scan)) => {
                    steps.push(Step::new(table, &scan, &self.state)?);
                    Ok(Transformed::yes(query::over_hits(scan, steps.len() - 1)?))
                }
                (_, plan) => Ok(Transformed::no(plan)),
            })?;
        if steps.is_empty() {
            return plan_err!(
                "it reads no row of the record: it names no event table, or its condition is never true"
            );
        }
        Ok(Plan {
            mode,
            steps,
            needs,
            query: Query::new(rest.data, self.state.clone(), matches!(mode, Mode::Filter)),
        })
    }
}

fn refuse_unfit_functions(plan: &LogicalPlan) -> Result<()> {
    let check = |expr: &Expr| match expr {
        Expr::ScalarFunction(call)
            if call.func.signature().volatility == Volatility::Volatile
                || matches!(call.name(), "now" | "current_date" | "current_time") =>
        {
            plan_err!("a rule cannot call {}(), as a back-test must find the same", call.name())
        }
        Expr::ScalarFunction(call) if memory::UNBOUNDED.contains(&call.name()) => {
            plan_err!("a rule cannot call {}(), as it can take any amount of memory", call.name())
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(|plan| plan.apply_expressions(|expr| expr.apply(check))).map(drop)
}
