//! Counts a request's messages before it is decoded. An empty span takes two bytes on the wire, and hundreds in memory.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;

const MESSAGES_LIMIT: usize = 1_000_000;
/// The decoder refuses what is deeper.
const DEEPEST: usize = 100;

#[derive(Clone, Copy)]
enum Kind {
    Request,
    ResourceSpans,
    /// A resource, or a list of pairs.
    Pairs,
    ScopeSpans,
    /// A scope, or a span's event.
    Named,
    Span,
    Link,
    Pair,
    Value,
    List,
    Entity,
    Text,
}

impl Kind {
    /// What a field holds, if that takes room of its own.
    fn of_field(self, number: u32) -> Option<Self> {
        use Kind::*;
        Some(match (self, number) {
            (Request, 1) => ResourceSpans,
            (ResourceSpans, 1) | (Value, 6) => Pairs,
            (ResourceSpans, 2) => ScopeSpans,
            (ScopeSpans, 1) | (Span, 11) => Named,
            (ScopeSpans, 2) => Span,
            (Span, 13) => Link,
            (Pairs, 1) | (Named, 3) | (Span, 9) | (Link, 4) => Pair,
            (Pair, 2) | (List, 1) => Value,
            (Value, 5) => List,
            (Pairs, 3) => Entity,
            (Entity, 3 | 4) => Text,
            _ => return None,
        })
    }

    /// It stops at what is malformed, which the decoder then names.
    fn count(self, mut bytes: &[u8], depth: usize, count: &mut usize) -> Option<()> {
        *count += 1;
        while !bytes.is_empty()
            && *count <= MESSAGES_LIMIT
            && depth <= DEEPEST
            && !matches!(self, Self::Text)
        {
            let (number, wire_type) = decode_key(&mut bytes).ok()?;
            match self.of_field(number).filter(|_| wire_type == WireType::LengthDelimited) {
                Some(inner) => {
                    let length = decode_varint(&mut bytes).ok()?;
                    inner.count(
                        bytes.split_off(..usize::try_from(length).ok()?)?,
                        depth + 1,
                        count,
                    )?;
                }
                None => skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?,
            }
        }
        Some(())
    }
}

fn values_in_json(json: &[u8]) -> usize {
    let (mut bytes, mut is_quoted, mut count) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b',' | b'{' | b'[' => count += usize::from(!is_quoted),
            _ => {}
        }
    }
    count
}

pub fn check(bytes: &[u8], is_json: bool) -> Result<(), Status> {
    let mut count = 0;
    match is_json {
        true => count = values_in_json(bytes),
        false => _ = Kind::Request.count(bytes, 0, &mut count),
    }
    match count > MESSAGES_LIMIT {
        true => Err(Status::resource_exhausted(
            "a request can have a million spans, attributes and values; send smaller batches",
        )),
        false => Ok(()),
    }
}
