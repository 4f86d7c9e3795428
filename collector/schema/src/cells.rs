//! Reads a batch's values by their columns' names.

use arrow::array::{Array, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Int64Type, TimestampNanosecondType};

/// It panics on a column that the batch lacks, or that has another type.
#[derive(Clone, Copy)]
pub struct Cells<'a>(pub &'a RecordBatch);

impl<'a> Cells<'a> {
    pub fn texts(self, column: &str) -> impl Fn(usize) -> Option<&'a str> + use<'a> {
        let values: &StringArray = self.0[column].as_string();
        move |row| values.is_valid(row).then(|| values.value(row))
    }

    pub fn ints(self, column: &str) -> impl Fn(usize) -> Option<i64> + use<'a> {
        let values: &Int64Array = self.0[column].as_primitive();
        move |row| values.is_valid(row).then(|| values.value(row))
    }

    pub fn flags(self, column: &str) -> impl Fn(usize) -> bool + use<'a> {
        let values: &BooleanArray = self.0[column].as_boolean();
        move |row| values.is_valid(row) && values.value(row)
    }

    /// The pairs of a map.
    pub fn labels(
        self,
        column: &str,
        row: usize,
    ) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let maps = self.0[column].as_map();
        let [keys, values] = [maps.keys(), maps.values()].map(AsArray::as_string::<i32>);
        let offsets = maps.value_offsets();
        (offsets[row] as usize..offsets[row + 1] as usize)
            .map(|it| (keys.value(it), values.value(it)))
    }

    pub fn seqs(self) -> &'a [i64] {
        self.0["seq"].as_primitive::<Int64Type>().values()
    }

    pub fn times(self) -> &'a [i64] {
        self.0["ts"].as_primitive::<TimestampNanosecondType>().values()
    }
}
