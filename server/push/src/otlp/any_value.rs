//! JSON straight to an encoded `AnyValue`. A tree in between would make each event cost four times as much.

use std::fmt;

use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

// The fields of `AnyValue`.
const STRING: u32 = 1;
const BOOL: u32 = 2;
const INT: u32 = 3;
const ARRAY: u32 = 5;
const PAIRS: u32 = 6;
/// Of `ArrayValue` and of `KeyValueList`.
const ITEM: u32 = 1;
// Those of `KeyValue`.
const KEY: u32 = 1;
const VALUE: u32 = 2;

struct Encoder<'a>(&'a mut Vec<u8>);
/// Writes a value as this field of what holds it.
struct Field<'a>(u32, &'a mut Vec<u8>);

/// Begins a field whose length is not yet known, and gives where its content starts.
fn open(field: u32, out: &mut Vec<u8>) -> usize {
    encode_key(field, WireType::LengthDelimited, out);
    out.push(0);
    out.len()
}

fn close(start: usize, out: &mut Vec<u8>) {
    let (end, length) = (out.len(), (out.len() - start) as u64);
    let more = encoded_len_varint(length) - 1;
    if more > 0 {
        out.resize(end + more, 0);
        out.copy_within(start..end, start + more);
    }
    encode_varint(length, &mut &mut out[start - 1..]);
}

pub fn put_bytes(field: u32, bytes: &[u8], out: &mut Vec<u8>) {
    encode_key(field, WireType::LengthDelimited, out);
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

pub fn put_json(field: u32, json: &str, out: &mut Vec<u8>) {
    Field(field, out)
        .deserialize(&mut serde_json::Deserializer::from_str(json))
        .expect("the feed has just written it");
}

impl<'de> DeserializeSeed<'de> for Field<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        let start = open(self.0, self.1);
        json.deserialize_any(Encoder(self.1)).map(|()| close(start, self.1))
    }
}

impl Encoder<'_> {
    fn number<E>(self, field: u32, number: u64) -> Result<(), E> {
        encode_key(field, WireType::Varint, self.0);
        encode_varint(number, self.0);
        Ok(())
    }
}

impl<'de> Visitor<'de> for Encoder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an event")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, it: bool) -> Result<(), E> {
        self.number(BOOL, it.into())
    }

    fn visit_i64<E>(self, it: i64) -> Result<(), E> {
        self.number(INT, it as u64)
    }

    /// OTLP has no unsigned numbers.
    fn visit_u64<E: serde::de::Error>(self, it: u64) -> Result<(), E> {
        if i64::try_from(it).is_ok() {
            self.number(INT, it)
        } else {
            self.visit_str(&it.to_string())
        }
    }

    fn visit_str<E>(self, it: &str) -> Result<(), E> {
        put_bytes(STRING, it.as_bytes(), self.0);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let start = open(ARRAY, self.0);
        while items.next_element_seed(Field(ITEM, self.0))?.is_some() {}
        close(start, self.0);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let start = open(PAIRS, self.0);
        while let Some(Text(key)) = entries.next_key()? {
            let pair = open(ITEM, self.0);
            put_bytes(KEY, key.as_bytes(), self.0);
            entries.next_value_seed(Field(VALUE, self.0))?;
            close(pair, self.0);
        }
        close(start, self.0);
        Ok(())
    }
}

/// Serde borrows a `Cow` only as a field.
#[derive(serde::Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub std::borrow::Cow<'a, str>);

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::common::v1::KeyValue;
    use prost::Message;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_and_length_decodes_as_what_it_was() {
        for length in [0, 121, 126, 127, 128, 16_383, 16_384, 3 << 20] {
            let (text, mut bytes) =
                ("é\n".repeat(length / 3) + &"a".repeat(length % 3), Vec::new());
            put_json(VALUE, &json!({ "a\"": [text, -1, u64::MAX, true] }).to_string(), &mut bytes);
            let items = json!([{ "stringValue": text }, { "intValue": "-1" }, { "stringValue": u64::MAX.to_string() }, { "boolValue": true }]);
            let decoded =
                serde_json::to_value(KeyValue::decode(&bytes[..]).unwrap().value).unwrap();
            let pair = &decoded["kvlistValue"]["values"][0];
            assert_eq!(
                (&pair["key"], &pair["value"]["arrayValue"]["values"]),
                (&json!("a\""), &items)
            );
        }
    }
}
