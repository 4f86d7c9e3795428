//! What every event table has, and the macro that declares the rest of one.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray,
    new_null_array,
};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use arrow::error::ArrowError;

use crate::SessionId;
use crate::column::{Int, Kind, Text, Time};

pub struct Column {
    pub name: &'static str,
    pub about: &'static str,
    pub(crate) data_type: fn() -> DataType,
}

impl Column {
    pub(crate) const fn new<K: Kind>(name: &'static str, about: &'static str) -> Self {
        Self { name, about: about.trim_ascii(), data_type: K::data_type }
    }
}

const COMMON: &[Column] = &[
    Column::new::<Text>("session_id", "The session that the row belongs to."),
    Column::new::<Int>(
        "seq",
        "The row's place in its session: one order across all tables, from 1.",
    ),
    Column::new::<Time>("ts", "When it happened, on the host's clock. A guest can sway it."),
    Column::new::<Time>("recorded_at", "When the row was committed. A guest cannot sway it."),
    Column::new::<Int>("position", "The commit that holds the row: one order across the store."),
    Column::new::<Text>("witness", "Who says so: `guest`, `host`, `agent` or `import`."),
    Column::new::<Text>("process_id", "The process. Never reused, in any session."),
    Column::new::<Int>(
        "pid",
        "Its process number, outside any pid namespace that the workload made.",
    ),
    Column::new::<Text>("exe", "Its program, resolved. In `execs`, the new program."),
];

/// An event table.
pub struct Table {
    pub name: &'static str,
    pub about: &'static str,
    pub(crate) own: &'static [Column],
}

/// What a commit adds to the rows in it.
pub struct Stamp<'a> {
    pub session: &'a SessionId,
    pub first_seq: i64,
    pub recorded_at: i64,
    pub position: i64,
}

impl Table {
    pub fn common_columns() -> &'static [Column] {
        COMMON
    }

    pub fn columns(&self) -> impl Iterator<Item = &'static Column> {
        COMMON.iter().chain(self.own)
    }

    /// Every field is nullable, so that a column can be added without rewriting old files.
    pub fn schema(&self) -> SchemaRef {
        static SCHEMAS: LazyLock<HashMap<&str, SchemaRef>> = LazyLock::new(|| {
            let field = |column: &Column| Field::new(column.name, (column.data_type)(), true);
            let schema =
                |table: &Table| Arc::new(Schema::new(Vec::from_iter(table.columns().map(field))));
            crate::tables::ALL.iter().map(|table| (table.name, schema(table))).collect()
        });
        SCHEMAS[self.name].clone()
    }

    /// Whole rows, from a batch that [`crate::Rows`] built, in this release or an earlier one.
    pub fn stamped(&self, batch: &RecordBatch, stamp: &Stamp) -> Result<RecordBatch, ArrowError> {
        let schema = self.schema();
        let rows = batch.num_rows();
        let ordinals = batch
            .column_by_name("seq")
            .and_then(|column| column.as_primitive_opt::<Int64Type>())
            .ok_or_else(|| ArrowError::SchemaError("the batch has no seq".into()))?;
        let column = |field: &Arc<Field>| -> ArrayRef {
            match field.name().as_str() {
                "session_id" => Arc::new(StringArray::new_repeated(stamp.session.as_str(), rows)),
                "seq" => Arc::new(ordinals.unary::<_, Int64Type>(|n| n + stamp.first_seq)),
                "position" => Arc::new(Int64Array::from_value(stamp.position, rows)),
                "recorded_at" => Arc::new(
                    TimestampNanosecondArray::from_value(stamp.recorded_at, rows)
                        .with_timezone("UTC"),
                ),
                _ => column_or_nulls(batch, field),
            }
        };
        RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect())
    }

    /// With every column of this release, in order. Those that the batch lacks are NULL.
    pub fn widened(&self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let schema = self.schema();
        let columns = schema.fields().iter().map(|field| column_or_nulls(batch, field)).collect();
        RecordBatch::try_new(schema, columns)
    }
}

fn column_or_nulls(batch: &RecordBatch, field: &Field) -> ArrayRef {
    let nulls = || new_null_array(field.data_type(), batch.num_rows());
    batch.column_by_name(field.name()).cloned().unwrap_or_else(nulls)
}

/// Declares a table once. Its Arrow schema, row type, builder and reference entry all follow.
/// A column's place is its number in the feed's messages, so a new one goes last.
macro_rules! table {
    (
        #[doc = $about:literal]
        $name:ident: $row:ident {
            $(#[doc = $column_about:literal] $column:ident $(as $sql:literal)?: $kind:ty,)*
        }
    ) => {
        #[doc = $about]
        #[derive(Default)]
        pub struct $row<'a> {
            $(#[doc = $column_about] pub $column: <$kind as $crate::column::Kind>::Value<'a>,)*
        }

        const _: () = {
            use $crate::column::Kind;

            pub struct Builder {
                $($column: <$kind as Kind>::Builder,)*
            }

            impl Default for Builder {
                fn default() -> Self {
                    Self { $($column: <$kind>::builder(),)* }
                }
            }

            impl $crate::rows::OwnColumns for Builder {
                fn finish(&mut self) -> Vec<arrow::array::ArrayRef> {
                    vec![$(arrow::array::ArrayBuilder::finish(&mut self.$column),)*]
                }
            }

            impl $crate::Row for $row<'_> {
                type Builder = Builder;

                const TABLE: &'static $crate::Table = &$crate::Table {
                    name: stringify!($name),
                    about: $about.trim_ascii(),
                    own: &[$($crate::Column::new::<$kind>(
                        [$($sql,)? stringify!($column)][0],
                        $column_about,
                    ),)*],
                };

                fn push_to(self, builder: &mut Builder) {
                    $(<$kind>::push(&mut builder.$column, self.$column);)*
                }
            }
        };
    };
}

pub(crate) use table;
