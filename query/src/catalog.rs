//! The tables and views of one snapshot. A view is planned only when a query names it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, col, lit};
use porthole_schema::tables;
use porthole_store::Snapshot;

use crate::scan::EventTable;
use crate::{Narrowing, views};

#[derive(Clone)]
pub struct Catalog {
    pub snapshot: Arc<Snapshot>,
    /// Show only this session's rows.
    pub session: Option<String>,
    pub narrowing: Arc<Narrowing>,
    /// Whether text is `Utf8View`.
    pub has_views: bool,
}

pub fn names() -> impl Iterator<Item = &'static str> {
    tables::ALL.iter().map(|table| table.name).chain(views::names())
}

/// A chain would be as deep as it is long.
fn balanced_and(mut conditions: Vec<Expr>) -> Option<Expr> {
    if conditions.len() < 2 {
        return conditions.pop();
    }
    let rest = conditions.split_off(conditions.len() / 2);
    Some(balanced_and(conditions)?.and(balanced_and(rest)?))
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Catalog")
    }
}

#[async_trait]
impl SchemaProvider for Catalog {
    fn table_names(&self) -> Vec<String> {
        names().map(str::to_owned).collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        names().any(|known| known == name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let plan = if let Some(table) = tables::named(name) {
            let rows = EventTable::new(table, self.snapshot.clone());
            let rows = Arc::new(if self.has_views { rows.with_views() } else { rows });
            let only = self.session.as_ref().map(|session| col("session_id").eq(lit(session)));
            let is_kept = |(id, last): (&str, i64)| {
                col("session_id").not_eq(lit(id)).or(col("seq").gt(lit(last)))
            };
            let conditions = self
                .snapshot
                .lingering(table)
                .into_iter()
                .map(is_kept)
                .chain(only)
                .chain(self.narrowing.conditions(table));
            let Some(shown) = balanced_and(conditions.collect()) else { return Ok(Some(rows)) };
            let scan = LogicalPlanBuilder::scan(name, provider_as_source(rows), None)?;
            scan.filter(shown)?.build()?
        } else if let Some(sql) = views::sql(name) {
            crate::context(self.clone())?.state().create_logical_plan(&sql).await?
        } else {
            return Ok(None);
        };
        Ok(Some(Arc::new(ViewTable::new(plan, None))))
    }
}
