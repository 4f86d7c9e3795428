//! An event as JSON, with the names that `events.proto` has. NULLs and empty lists are left out.

use std::sync::LazyLock;

use arrow::array::RecordBatch;
use arrow::json::writer::{EncoderOptions, NullableEncoder, make_encoder};
use porthole_schema::Table;
use serde_json::Value;

use crate::event::Extras;

type Named<'a> = (&'static str, NullableEncoder<'a>);

pub struct Columns<'a> {
    table: &'static Table,
    common: Vec<Named<'a>>,
    own: Vec<Named<'a>>,
}

/// Takes out what is null or empty, at any depth.
pub fn prune(value: &mut Value) -> bool {
    match value {
        Value::Object(object) => {
            object.retain(|_, it| prune(it));
            !object.is_empty()
        }
        Value::Array(items) => {
            items.retain_mut(prune);
            !items.is_empty()
        }
        other => !other.is_null(),
    }
}

fn put_key(key: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(if out.last() == Some(&b'{') { b"\"" } else { b",\"" });
    out.extend_from_slice(key.as_bytes());
    out.extend_from_slice(b"\":");
}

fn put_values(columns: &mut [Named], row: usize, out: &mut Vec<u8>) {
    for (name, encoder) in columns.iter_mut().filter(|it| !it.1.is_null(row)) {
        let start = out.len();
        put_key(name, out);
        let value = out.len();
        encoder.encode(row, out);
        if matches!(&out[value..], b"[]" | b"{}") {
            out.truncate(start);
        }
    }
}

impl<'a> Columns<'a> {
    pub fn new(table: &'static Table, batch: &'a RecordBatch) -> Self {
        static OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let encoders = columns.map(|(field, column)| {
            make_encoder(field, column, &OPTIONS).expect("JSON has each of a table's types")
        });
        let mut common = Vec::from_iter(table.columns().map(|it| it.name).zip(encoders));
        Self { table, own: common.split_off(Table::common_columns().len()), common }
    }

    pub fn write(&mut self, row: usize, extras: &Extras, out: &mut Vec<u8>) {
        out.push(b'{');
        for (key, text) in [("event_id", extras.id), ("table", self.table.name)] {
            put_key(key, out);
            serde_json::to_writer(&mut *out, text).expect("memory takes it");
        }
        put_values(&mut self.common, row, out);
        if let Some(header) = extras.header.filter(|it| !it.json.is_empty()) {
            put_key("session", out);
            out.extend_from_slice(&header.json);
        }
        put_key(self.table.name, out);
        out.push(b'{');
        put_values(&mut self.own, row, out);
        out.push(b'}');
        if !extras.evidence.is_empty() {
            put_key("evidence", out);
            out.extend([&b"["[..], &extras.evidence.join(&b','), b"]"].concat());
        }
        out.extend_from_slice(if extras.is_cut { br#","cut":true}"# } else { b"}" });
    }
}
