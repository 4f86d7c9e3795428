//! The sessions that a query can read, where it names them all. A fleet's index is then read only for those.

use std::collections::BTreeSet;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use porthole_schema::SessionId;
use porthole_store::{Snapshot, Store};

use crate::{Engine, Error, RUNTIME, plan_to_read};

/// These read the rows of whichever session their arguments name.
const FAR_REACHING: [&str; 2] = ["ancestor", "rarity"];

/// The only sessions that a row can be of, and pass.
pub fn named(filter: &Expr) -> Option<BTreeSet<SessionId>> {
    let is_session = |expr: &Expr| expr.try_as_col().is_some_and(|it| it.name == "session_id");
    let id = |expr: &Expr| Some(SessionId::from(expr.as_literal()?.try_as_str()??));
    match filter {
        Expr::InList(InList { expr, list, negated: false }) if is_session(expr) => {
            list.iter().map(id).collect()
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Eq if is_session(left) => Some([id(right)?].into()),
            Operator::And => named(left).or_else(|| named(right)),
            Operator::Or => Some(&named(left)? | &named(right)?),
            _ => None,
        },
        _ => None,
    }
}

fn sessions_in(sql: &str) -> Option<BTreeSet<SessionId>> {
    if FAR_REACHING.iter().any(|it| sql.to_lowercase().contains(it)) {
        return None;
    }
    let state = Engine::of(Snapshot::default()).ok()?.context.state();
    let plan = state.optimize(&RUNTIME.block_on(plan_to_read(&state, sql)).ok()?).ok()?;
    let mut all = Some(BTreeSet::new());
    let visit = |plan: &LogicalPlan| {
        if let LogicalPlan::TableScan(scan) = plan {
            all =
                all.take().zip(scan.filters.iter().find_map(named)).map(|(all, more)| &all | &more);
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(visit).ok()?;
    all
}

impl Engine {
    /// It answers these queries as [`Self::open`] would, and may lack what only others need.
    pub fn open_for(store: &Store, queries: &[impl AsRef<str>]) -> Result<Self, Error> {
        let each = store.remote().and_then(|_| {
            Option::<Vec<_>>::from_iter(queries.iter().map(|it| sessions_in(it.as_ref())))
        });
        let engine = match each {
            Some(each) => Self::of(store.snapshot_of(&each.into_iter().flatten().collect())?),
            None => Self::open(store),
        };
        Ok(Self { is_asked_by_user: true, ..engine? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_narrowed_only_if_every_scan_names_its_sessions() {
        let cases = [
            ("select * from sessions where session_id = 'a'", Some("a")),
            ("select count(*) from events where 'a' = session_id and seq > 4", Some("a")),
            ("select * from processes where session_id in ('a', 'b')", Some("a b")),
            (
                "select 1 from execs join files using (session_id) where execs.session_id = 'a'",
                Some("a"),
            ),
            ("select 1 from execs join files using (exe) where execs.session_id = 'a'", None),
            ("select 1 from execs where session_id = 'a' or pid = 1", None),
            ("select 1 from execs where session_id != 'a'", None),
            ("select 1 from execs where session_id not in ('a', 'b', 'c', 'd')", None),
            ("select (select count(*) from dns) from execs where session_id = 'a'", None),
            ("select 1 from execs where session_id = 'a' and exe in (select exe from files)", None),
            ("select ANCESTORS('b-1') from execs where session_id = 'a'", None),
        ];
        for (sql, wanted) in cases {
            let found = sessions_in(sql)
                .map(|it| Vec::from_iter(it.iter().map(SessionId::as_str)).join(" "));
            assert_eq!(found.as_deref(), wanted, "{sql}");
        }
    }
}
