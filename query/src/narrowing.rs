//! A part of a session: a stretch of time, some processes, or both.

use datafusion::logical_expr::{Expr, col, lit};
use datafusion::scalar::ScalarValue;
use porthole_schema::Table;

#[derive(Clone, Default)]
pub struct Narrowing {
    /// Nanoseconds since 1970, both included.
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub after_seq: Option<i64>,
    pub processes: Option<Vec<String>>,
    /// Its rows are kept too, whatever their process.
    pub call_id: Option<String>,
}

impl Narrowing {
    pub(crate) fn conditions(&self, table: &Table) -> impl Iterator<Item = Expr> {
        let time = |ts| lit(ScalarValue::TimestampNanosecond(Some(ts), Some("UTC".into())));
        let has = |name| table.columns().any(|column| column.name == name);
        // What was not seen may have been anybody's, and an unwatched part stays so.
        let is_gap = table.name == "gaps";
        let since = self.since.map(|since| match is_gap {
            true => (col("ts").gt_eq(time(since)).or(col("until").gt_eq(time(since))))
                .or(col("kind").eq(lit("unwatched"))),
            false => col("ts").gt_eq(time(since)),
        });
        let whose = self.processes.as_ref().map(|ids| {
            let of_processes = match ids.is_empty() {
                true => lit(false),
                false => col("process_id").in_list(ids.iter().map(lit).collect(), false),
            };
            match &self.call_id {
                _ if is_gap => of_processes.or(col("process_id").is_null()),
                Some(id) if has("call_id") => of_processes.or(col("call_id").eq(lit(id))),
                _ => of_processes,
            }
        });
        let until = self.until.map(|until| col("ts").lt_eq(time(until)));
        [since, until, whose, self.after_seq.map(|seq| col("seq").gt(lit(seq)))]
            .into_iter()
            .flatten()
    }
}
