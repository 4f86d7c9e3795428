//! HTTP/2. An exchange has its stream's number.

use std::collections::BTreeMap;

use super::body::Body;
use super::{EXCHANGES_LIMIT, Event, HEAD_LIMIT, Head};
use crate::{Fault, Side};

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const TABLE_LIMIT: usize = 1 << 20;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const PUSH_PROMISE: u8 = 5;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

struct Direction {
    fields: loona_hpack::Decoder<'static>,
    /// The block so far, with the kind and the flags of its first frame.
    block: (Vec<u8>, u8, u8),
    bodies: BTreeMap<u64, Body>,
}

impl Default for Direction {
    fn default() -> Self {
        let mut fields = loona_hpack::Decoder::new();
        fields.set_max_allowed_table_size(TABLE_LIMIT);
        Self { fields, block: Default::default(), bodies: BTreeMap::new() }
    }
}

#[derive(Default)]
pub struct Reader {
    /// By [`Side`].
    directions: [Direction; 2],
    has_preface: bool,
}

impl Reader {
    pub fn read(
        &mut self,
        side: Side,
        rest: &mut &[u8],
        events: &mut Vec<Event>,
    ) -> Result<(), Fault> {
        if side == Side::Client && !self.has_preface {
            let Some(preface) = rest.split_off(..PREFACE.len()) else { return Ok(()) };
            self.has_preface = preface == PREFACE;
            self.has_preface.then_some(()).ok_or(Fault::Http)?;
        }
        while let Some((&[l0, l1, l2, kind, flags, s0, s1, s2, s3], after)) =
            rest.split_first_chunk()
            && let Some((payload, left)) =
                after.split_at_checked(u32::from_be_bytes([0, l0, l1, l2]) as usize)
        {
            let stream = u32::from_be_bytes([s0 & 0x7f, s1, s2, s3]).into();
            match kind {
                RESET => {
                    let bodies =
                        self.directions.iter_mut().filter_map(|it| it.bodies.remove(&stream));
                    bodies.for_each(|body| body.end(false, events));
                }
                DATA | HEADERS | PUSH_PROMISE | CONTINUATION => {
                    let payload = unwrapped(kind, flags, payload).ok_or(Fault::Http)?;
                    self.directions[side as usize].frame(
                        side,
                        stream,
                        (kind, flags),
                        payload,
                        events,
                    )?;
                }
                _ => {}
            }
            *rest = left;
        }
        Ok(())
    }

    pub fn close(self, events: &mut Vec<Event>) {
        self.directions
            .into_iter()
            .flat_map(|it| it.bodies.into_values())
            .for_each(|body| body.end(false, events));
    }

    pub fn bytes_held(&self) -> usize {
        let of = |it: &Direction| {
            it.block.0.len() + it.bodies.values().map(Body::bytes_held).sum::<usize>()
        };
        self.directions.iter().map(of).sum::<usize>() + (64 << 10)
    }
}

/// Without padding, a priority or a promised stream.
fn unwrapped(kind: u8, flags: u8, mut payload: &[u8]) -> Option<&[u8]> {
    if kind != CONTINUATION && flags & PADDED != 0 {
        let padding = usize::from(*payload.split_off_first()?);
        payload = &payload[..payload.len().checked_sub(padding)?];
    }
    match kind {
        HEADERS if flags & PRIORITY != 0 => payload.get(5..),
        PUSH_PROMISE => payload.get(4..),
        _ => Some(payload),
    }
}

impl Direction {
    fn frame(
        &mut self,
        side: Side,
        stream: u64,
        (kind, mut flags): (u8, u8),
        payload: &[u8],
        events: &mut Vec<Event>,
    ) -> Result<(), Fault> {
        match (kind, self.bodies.get_mut(&stream)) {
            (DATA, Some(body)) => body.read(payload, events),
            (DATA, None) => events.push(Event::Stray(side, payload.to_vec())),
            _ => {
                if kind != CONTINUATION {
                    self.block = (Vec::new(), kind, flags);
                }
                self.block.0.extend(payload);
                if flags & END_HEADERS == 0 {
                    return if self.block.0.len() > HEAD_LIMIT {
                        Err(Fault::LongHead)
                    } else {
                        Ok(())
                    };
                }
                let (block, kind, first_flags) = std::mem::take(&mut self.block);
                let head = self.head(&block)?;
                flags = if kind == HEADERS { first_flags } else { 0 };
                if kind != HEADERS || head.is_interim() || self.bodies.contains_key(&stream) {
                    events.push(Event::Raw(side, head.text));
                } else if self.bodies.len() == EXCHANGES_LIMIT {
                    return Err(Fault::ManyExchanges);
                } else {
                    self.bodies.insert(stream, Body::new(stream, side, &head));
                    events.push(Event::Head(stream, side, head));
                }
            }
        }
        if flags & END_STREAM != 0 {
            self.bodies.remove(&stream).into_iter().for_each(|body| body.end(true, events));
        }
        Ok(())
    }

    fn head(&mut self, block: &[u8]) -> Result<Head, Fault> {
        let mut head = Head::default();
        let decoded = self.fields.decode_with_cb(block, |name, value| {
            if head.text.len() <= HEAD_LIMIT {
                head.text.extend([&name[..], b": ", &value, b"\r\n"].concat());
                head.fields.push((
                    String::from_utf8_lossy(&name).to_ascii_lowercase(),
                    value.into_owned(),
                ));
            }
        });
        decoded.map_err(|_| Fault::Http)?;
        if head.text.len() > HEAD_LIMIT {
            return Err(Fault::LongHead);
        }
        head.text.extend(b"\r\n");
        head.method = head.field(":method").map(str::to_owned);
        head.path = head.fields.iter().find(|it| it.0 == ":path").map(|it| it.1.clone());
        head.status = head.field(":status").and_then(|it| it.parse().ok());
        Ok(head)
    }
}
