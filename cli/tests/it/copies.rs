//! Gives a store a long history at little cost. The benchmark of learning uses it too.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use porthole_query::Engine;
use porthole_schema::{Batches, Rows, SessionId, tables};
use porthole_store::{Milestone, Store};

/// Adds sessions that have the last one's rows, its findings aside. Gives how many rows each has.
pub fn of_last_session(store: &Path, config: &Path, count: usize) -> Result<i64> {
    let store = Store::at(store.to_owned(), config.join("porthole/keys"), |_| {});
    let engine = Engine::open(&store)?;
    let (own, mut batches) =
        (engine.only(engine.find_session("last")?.as_str())?, Rows::default().finish());
    for table in tables::ALL.iter().filter(|it| !matches!(it.name, "actions" | "findings")) {
        let answer = own.query(&format!("select * from {} order by seq", table.name))?;
        let rows = arrow::compute::concat_batches(
            &answer.schema,
            &answer.batches.collect::<Result<Vec<_>, _>>()?,
        )?;
        let (mut columns, seq) = (rows.columns().to_vec(), answer.schema.index_of("seq")?);
        columns[seq] =
            Arc::new(columns[seq].as_primitive::<Int64Type>().unary::<_, Int64Type>(|it| it - 1));
        batches.count += rows.num_rows() as i64;
        batches.tables.extend(
            (rows.num_rows() > 0)
                .then_some((*table, RecordBatch::try_new(answer.schema, columns)?)),
        );
    }
    let (mut writer, end) = (store.writer()?, Batches { tables: Vec::new(), count: 0 });
    for _ in 0..count {
        let session = SessionId::random()?;
        writer.commit_durably(&session, &batches, Milestone::Start)?;
        writer.commit_durably(&session, &end, Milestone::End)?;
    }
    writer.close()?;
    Ok(batches.count)
}
