//! How a query's answer changes as rows are added. Where that is not certain there is no answer,
//! and the rule takes the slow way.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, Join, JoinType, LogicalPlan, Operator,
};

use super::catalog::event_table;

/// Columns whose sum can only rise.
const NEVER_NEGATIVE: [&str; 4] = ["bytes_out", "bytes_in", "count", "argv_bytes"];

#[derive(Clone, Copy, PartialEq)]
enum Trend {
    Fixed,
    /// For a condition: once true, it stays true.
    Rises,
    Falls,
    Unknown,
}

use Trend::{Falls, Fixed, Rises, Unknown};

/// Of a plan that keeps each of its rows when it is given more.
pub struct Shape {
    /// Whether each row of the answer comes of one event, whatever the others are.
    pub is_per_row: bool,
    pub needs: Needs,
    reads_events: bool,
    columns: Vec<Trend>,
}

/// Which steps must have hits for a plan to give any row. It names each once, in the plan's order.
#[derive(Clone)]
pub enum Needs {
    Step,
    All(Vec<Needs>),
    Any(Vec<Needs>),
}

impl Needs {
    pub const NOTHING: Self = Self::All(Vec::new());

    /// `has_hits` has a flag for each step.
    pub fn are_met(&self, has_hits: &mut impl Iterator<Item = bool>) -> bool {
        let mut met = |parts: &[Self]| parts.iter().filter(|it| it.are_met(has_hits)).count();
        match self {
            Self::All(parts) => met(parts) == parts.len(),
            Self::Any(parts) => met(parts) > 0,
            Self::Step => has_hits.next().unwrap_or(false),
        }
    }
}

impl Shape {
    pub fn is_fixed(&self, column: usize) -> bool {
        self.columns[column] == Fixed
    }
}

pub fn has_subquery(expr: &Expr) -> bool {
    let is_one = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::SetComparison(_)
        ))
    };
    expr.exists(is_one).unwrap_or(true)
}

pub fn of(plan: &LogicalPlan) -> Option<Shape> {
    let fixed = || vec![Fixed; plan.schema().fields().len()];
    let stop_at_events = |plan: &LogicalPlan| {
        Ok(if event_table(plan).is_some() {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    let reads_events = plan.apply_with_subqueries(stop_at_events).ok()? == TreeNodeRecursion::Stop;
    if !reads_events || event_table(plan).is_some() {
        return Some(Shape {
            is_per_row: reads_events,
            needs: if reads_events { Needs::Step } else { Needs::NOTHING },
            reads_events,
            columns: fixed(),
        });
    }
    if plan.expressions().iter().any(has_subquery) {
        return None;
    }
    let mut inputs = plan.inputs().into_iter().map(of).collect::<Option<Vec<_>>>()?;
    let (input, schema) = (inputs.remove(0), plan.inputs()[0].schema().clone());
    let trend = |expr| trend(expr, &schema, &input.columns);
    match plan {
        LogicalPlan::Projection(it) => {
            Some(Shape { columns: it.expr.iter().map(trend).collect(), ..input })
        }
        LogicalPlan::Filter(it) => never_falls(trend(&it.predicate)).then_some(input),
        LogicalPlan::SubqueryAlias(_) => Some(input),
        LogicalPlan::Sort(it) if it.fetch.is_none() => Some(input),
        LogicalPlan::Unnest(it) => {
            let mut unnested = it
                .list_type_columns
                .iter()
                .map(|(column, _)| column)
                .chain(&it.struct_type_columns);
            let columns =
                it.dependency_indices.iter().map(|&column| input.columns[column]).collect();
            unnested.all(|&column| input.is_fixed(column)).then_some(Shape { columns, ..input })
        }
        LogicalPlan::Aggregate(it) => grouped(it, input),
        LogicalPlan::Join(it) => joined(it, input, inputs.remove(0)),
        LogicalPlan::Union(_) => Some(inputs.into_iter().fold(input, |all, next| Shape {
            is_per_row: all.is_per_row && next.is_per_row,
            needs: Needs::Any(vec![all.needs, next.needs]),
            reads_events,
            columns: all.columns.iter().zip(&next.columns).map(|(a, b)| together(*a, *b)).collect(),
        })),
        _ => None,
    }
}

fn never_falls(trend: Trend) -> bool {
    matches!(trend, Fixed | Rises)
}

fn together(a: Trend, b: Trend) -> Trend {
    match (a, b) {
        (Fixed, other) | (other, Fixed) => other,
        _ if a == b => a,
        _ => Unknown,
    }
}

fn reversed(trend: Trend) -> Trend {
    match trend {
        Rises => Falls,
        Falls => Rises,
        other => other,
    }
}

fn trend(expr: &Expr, schema: &DFSchema, columns: &[Trend]) -> Trend {
    let of = |expr| trend(expr, schema, columns);
    let of_column =
        |column| schema.maybe_index_of_column(column).map_or(Unknown, |index| columns[index]);
    match expr {
        Expr::Column(column) => of_column(column),
        _ if expr.column_refs().into_iter().all(|column| of_column(column) == Fixed) => Fixed,
        Expr::Alias(alias) => of(&alias.expr),
        Expr::Cast(cast) if cast.field.data_type().is_numeric() => of(&cast.expr),
        // An aggregate that has had a value keeps one.
        Expr::IsNotNull(inner) if of(inner) != Unknown => Rises,
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And | Operator::Or | Operator::Plus => together(of(left), of(right)),
            Operator::Gt | Operator::GtEq | Operator::Minus => {
                together(of(left), reversed(of(right)))
            }
            Operator::Lt | Operator::LtEq => together(reversed(of(left)), of(right)),
            _ => Unknown,
        },
        _ => Unknown,
    }
}

fn grouped(plan: &Aggregate, input: Shape) -> Option<Shape> {
    let of = |expr| trend(expr, plan.input.schema(), &input.columns);
    let is_plain_group = |expr| of(expr) == Fixed && !matches!(expr, Expr::GroupingSet(_));
    if !plan.group_expr.iter().all(is_plain_group) {
        return None;
    }
    let aggregate = |expr: &Expr| {
        let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
            return Unknown;
        };
        let of = |expr| trend(expr, plan.input.schema(), &input.columns);
        let Some(value) = call
            .params
            .args
            .first()
            .filter(|_| call.params.filter.as_deref().is_none_or(|it| never_falls(of(it))))
        else {
            return Unknown;
        };
        let is_count =
            value.try_as_col().is_some_and(|it| NEVER_NEGATIVE.contains(&it.name.as_str()));
        match (call.func.name(), of(value)) {
            ("count", Fixed) | ("max" | "bool_or", Fixed | Rises) => Rises,
            ("sum", Fixed | Rises) if is_count => Rises,
            ("min" | "bool_and", Fixed | Falls) => Falls,
            _ => Unknown,
        }
    };
    Some(Shape {
        is_per_row: false,
        // With no groups there is a row even of nothing.
        needs: match plan.group_expr[..] {
            [] => Needs::Any(vec![input.needs.clone(), Needs::NOTHING]),
            _ => input.needs.clone(),
        },
        reads_events: true,
        columns: plan
            .group_expr
            .iter()
            .map(|_| Fixed)
            .chain(plan.aggr_expr.iter().map(aggregate))
            .collect(),
    })
}

fn joined(plan: &Join, left: Shape, right: Shape) -> Option<Shape> {
    let schema = plan.left.schema().join(plan.right.schema()).ok()?;
    let both = [&left.columns[..], &right.columns[..]].concat();
    let of = |expr| trend(expr, &schema, &both);
    let holds = plan.on.iter().all(|(a, b)| of(a) == Fixed && of(b) == Fixed)
        && plan.filter.as_ref().is_none_or(|filter| never_falls(of(filter)));
    // A row that lacked a partner can lose its place only if the other side grows.
    let is_settled = |side: &Shape| {
        !side.reads_events && plan.filter.as_ref().is_none_or(|filter| of(filter) == Fixed)
    };
    let columns = match plan.join_type {
        _ if !holds => return None,
        JoinType::Inner => both.clone(),
        JoinType::LeftSemi => left.columns.clone(),
        JoinType::RightSemi => right.columns.clone(),
        JoinType::Left if is_settled(&right) => both.clone(),
        JoinType::Right if is_settled(&left) => both.clone(),
        JoinType::LeftAnti if is_settled(&right) => left.columns.clone(),
        JoinType::RightAnti if is_settled(&left) => right.columns.clone(),
        JoinType::LeftMark if is_settled(&right) => [&left.columns[..], &[Fixed]].concat(),
        _ => return None,
    };
    let sides = [&left, &right].into_iter().filter(|side| side.reads_events);
    Some(Shape {
        is_per_row: sides.clone().count() == 1 && sides.clone().all(|side| side.is_per_row),
        needs: Needs::All(sides.map(|side| side.needs.clone()).collect()),
        reads_events: true,
        columns,
    })
}
