//! Writes the messages of `events.proto` straight from Arrow's columns.

use arrow::array::{
    Array, AsArray, BooleanArray, Int64Array, ListArray, MapArray, RecordBatch, StringArray,
    TimestampNanosecondArray, UInt64Array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Int64Type};
use porthole_schema::{Table, tables};
use prost::encoding::{self, WireType};

use crate::api::RowId;
use crate::event::Extras;

const EVENT_ID: u32 = 1;
const TABLE: u32 = 4;
/// Those of the common columns, in their order.
const COMMON: [u32; 9] = [2, 3, 5, 6, 7, 8, 9, 10, 11];
pub const SESSION: u32 = 12;
const EVIDENCE: u32 = 13;
const JSON: u32 = 14;
const CUT: u32 = 15;
pub const FIRST_TABLE: u32 = 100;

enum Values<'a> {
    Text(&'a StringArray),
    Int(&'a Int64Array),
    Unsigned(&'a UInt64Array),
    Flag(&'a BooleanArray),
    Time(&'a TimestampNanosecondArray),
    List(&'a ListArray),
    Map(&'a MapArray),
}

struct Field<'a>(u32, Option<&'a NullBuffer>, Values<'a>);

pub struct Columns<'a> {
    table: &'static Table,
    number: u32,
    common: Vec<Field<'a>>,
    own: Vec<Field<'a>>,
    scratch: Vec<u8>,
}

/// prost's takes any buffer, and is slow for that.
#[inline(always)]
fn put_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
fn put_number(number: u32, value: u64, out: &mut Vec<u8>) {
    put_varint(u64::from(number << 3 | WireType::Varint as u32), out);
    put_varint(value, out);
}

#[inline(always)]
pub fn put_bytes(number: u32, bytes: &[u8], out: &mut Vec<u8>) {
    put_varint(u64::from(number << 3 | WireType::LengthDelimited as u32), out);
    put_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

fn put_time(number: u32, ns: i64, out: &mut Vec<u8>) {
    put_bytes(number, &[], out);
    let (start, time) = (out.len(), crate::timestamp(ns));
    put_number(1, time.seconds as u64, out);
    put_number(2, time.nanos as u64, out);
    out[start - 1] = (out.len() - start) as u8;
}

pub fn put_json(id: &str, session: &str, seq: i64, table: &Table, json: &[u8], out: &mut Vec<u8>) {
    put_bytes(EVENT_ID, id.as_bytes(), out);
    put_bytes(COMMON[0], session.as_bytes(), out);
    encoding::int64::encode(COMMON[1], &seq, out);
    put_bytes(TABLE, table.name.as_bytes(), out);
    put_bytes(JSON, json, out);
}

impl<'a> Field<'a> {
    fn new((number, column): (u32, &'a arrow::array::ArrayRef)) -> Option<Self> {
        let values = match column.data_type() {
            _ if column.null_count() == column.len() => return None,
            DataType::Utf8 => Values::Text(column.as_string()),
            DataType::Int64 => Values::Int(column.as_primitive()),
            DataType::UInt64 => Values::Unsigned(column.as_primitive()),
            DataType::Boolean => Values::Flag(column.as_boolean()),
            DataType::Timestamp(..) => Values::Time(column.as_primitive()),
            DataType::Map(..) => Values::Map(column.as_map()),
            _ => Values::List(column.as_list()),
        };
        Some(Self(number, column.nulls().filter(|it| it.null_count() > 0), values))
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        let Self(number, nulls, ref values) = *self;
        let items = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        match values {
            _ if nulls.is_some_and(|it| it.is_null(row)) => {}
            Values::Text(texts) => put_bytes(number, texts.value(row).as_bytes(), out),
            Values::Int(ints) => put_number(number, ints.value(row) as u64, out),
            Values::Unsigned(ints) => put_number(number, ints.value(row), out),
            Values::Flag(flags) => put_number(number, flags.value(row).into(), out),
            Values::Time(times) => put_time(number, times.value(row), out),
            Values::Map(maps) => {
                for item in items(maps.value_offsets()) {
                    let mut pair = Vec::new();
                    put_bytes(1, maps.keys().as_string::<i32>().value(item).as_bytes(), &mut pair);
                    put_bytes(
                        2,
                        maps.values().as_string::<i32>().value(item).as_bytes(),
                        &mut pair,
                    );
                    put_bytes(number, &pair, out);
                }
            }
            Values::List(lists) => {
                write_list(number, lists.values(), items(lists.value_offsets()), out)
            }
        }
    }
}

fn write_list(number: u32, values: &dyn Array, items: std::ops::Range<usize>, out: &mut Vec<u8>) {
    if let Some(texts) = values.as_string_opt::<i32>() {
        items.for_each(|item| put_bytes(number, texts.value(item).as_bytes(), out));
    } else if let Some(ints) = values.as_primitive_opt::<Int64Type>() {
        encoding::int64::encode_packed(number, &ints.values()[items], out);
    } else {
        let rows = values.as_struct();
        for item in items {
            let session_id = rows["session_id"].as_string::<i32>().value(item).to_owned();
            let seq = rows["seq"].as_primitive::<Int64Type>().value(item);
            encoding::message::encode(number, &RowId { session_id, seq }, out);
        }
    }
}

impl<'a> Columns<'a> {
    pub fn new(table: &'static Table, batch: &'a RecordBatch) -> Self {
        let (common, own) = batch.columns().split_at(COMMON.len());
        let place =
            tables::ALL.iter().position(|it| it.name == table.name).expect("it is one of them");
        Self {
            table,
            number: FIRST_TABLE + place as u32,
            common: COMMON.into_iter().zip(common).filter_map(Field::new).collect(),
            own: (1..).zip(own).filter_map(Field::new).collect(),
            scratch: Vec::new(),
        }
    }

    pub fn write(&mut self, row: usize, extras: &Extras, out: &mut Vec<u8>) {
        put_bytes(EVENT_ID, extras.id.as_bytes(), out);
        put_bytes(TABLE, self.table.name.as_bytes(), out);
        self.common.iter().for_each(|field| field.write(row, out));
        out.extend_from_slice(extras.header.map_or(&[], |it| &it.protobuf));
        extras.evidence.iter().for_each(|event| put_bytes(EVIDENCE, event, out));
        if extras.is_cut {
            encoding::bool::encode(CUT, &true, out);
        }
        self.scratch.clear();
        self.own.iter().for_each(|field| field.write(row, &mut self.scratch));
        put_bytes(self.number, &self.scratch, out);
    }
}
