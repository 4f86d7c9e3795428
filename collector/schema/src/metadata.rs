//! Which columns hold what a workload read or said, and rows without that.

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::nullif;
use arrow::datatypes::FieldRef;

use crate::Table;

const CONTENT: [(&str, &[&str]); 8] = [
    ("lifecycle", &["environment"]),
    ("io", &["text"]),
    ("messages", &["text", "reasoning"]),
    ("calls", &["text"]),
    ("tools", &["description", "schema"]),
    ("sightings", &["escrow", "excerpt", "source_excerpt"]),
    ("logs", &["text"]),
    ("rulings", &["detail"]),
];

impl Table {
    pub fn is_content(&self, column: &str) -> bool {
        CONTENT.iter().any(|(table, columns)| *table == self.name && columns.contains(&column))
    }

    /// The batch has every column. A finding that may quote content has its title for a summary, and a query, which may too, is left out.
    pub fn without_content(&self, batch: &RecordBatch) -> RecordBatch {
        let shown = |(field, column): (&FieldRef, &ArrayRef)| match field.name().as_str() {
            "summary" if self.name == "findings" => {
                zip(batch["quotes_content"].as_boolean(), &batch["title"], column)
                    .expect("both are text")
            }
            "detail" if self.name == "actions" => {
                let is_query = BooleanArray::from_unary(batch["action"].as_string::<i32>(), |it| {
                    it == "query"
                });
                nullif(column, &is_query).expect("a flag for each row")
            }
            name if self.is_content(name) => new_null_array(field.data_type(), column.len()),
            _ => column.clone(),
        };
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(shown);
        RecordBatch::try_new(batch.schema(), columns.collect()).expect("every field is nullable")
    }
}
