//! Refuses a query that could take any amount of memory within one expression, where no limit would see it in time.

use std::collections::HashMap;

use datafusion::common::plan_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

/// Their arguments say how much memory they take.
pub const UNBOUNDED: [&str; 7] =
    ["repeat", "lpad", "rpad", "array_repeat", "array_resize", "range", "generate_series"];
const JOINING: [&str; 6] =
    ["concat", "concat_ws", "make_array", "array_concat", "array_append", "array_prepend"];
/// How many times as long as the record's own values a query's can be.
const FACTOR_LIMIT: usize = 1000;

/// By a column's name.
type Factors = HashMap<String, usize>;

pub fn check(plan: &LogicalPlan) -> Result<()> {
    factors(plan).map(drop)
}

fn factors(plan: &LogicalPlan) -> Result<Factors> {
    let mut known = Factors::new();
    let mut learn = |inner: &LogicalPlan| {
        for (name, factor) in factors(inner)? {
            known.entry(name).and_modify(|it| *it = factor.max(*it)).or_insert(factor);
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_children(&mut learn)?;
    plan.apply_subqueries(&mut learn)?;
    let mut made = Vec::new();
    for expr in plan.expressions() {
        made.push((expr.qualified_name().1, factor(&expr, &known)));
    }
    if made.iter().any(|(_, factor)| *factor > FACTOR_LIMIT) {
        return plan_err!(
            "it can make a value more than {FACTOR_LIMIT} times as long, and so take any amount of memory"
        );
    }
    known.extend(made);
    Ok(known)
}

fn factor(expr: &Expr, known: &Factors) -> usize {
    let mut parts = Vec::new();
    let _ = expr.apply_children(|part| {
        parts.push(factor(part, known));
        Ok(TreeNodeRecursion::Continue)
    });
    let sum = parts.iter().fold(0, |sum: usize, part| sum.saturating_add(*part));
    let most = parts.iter().copied().max().unwrap_or(0);
    let length = |argument: Option<&Expr>| match argument {
        Some(Expr::Literal(text, _)) => text.try_as_str().flatten().map_or(1, str::len),
        Some(Expr::ScalarFunction(call)) if call.name() == "chr" => 1,
        _ => usize::MAX,
    };
    let times = |each: usize| most.max(1).saturating_mul(each.max(1));
    match expr {
        Expr::Column(column) => known.get(&column.name).copied().unwrap_or(1).max(1),
        Expr::BinaryExpr(BinaryExpr { op: Operator::StringConcat, .. }) => sum,
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            (name, _) if JOINING.contains(&name) => sum,
            ("replace", [_, old, new]) => {
                let old = Some(length(Some(old))).filter(|&it| it != usize::MAX).unwrap_or(1);
                times(length(Some(new)).div_ceil(old.max(1)))
            }
            ("regexp_replace" | "array_to_string", [_, last] | [_, _, last, ..]) => {
                times(length(Some(last)).saturating_add(1))
            }
            ("encode", _) => times(2),
            _ => most,
        },
        _ => most,
    }
}
