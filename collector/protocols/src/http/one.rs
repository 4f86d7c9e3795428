//! HTTP/1.0 and 1.1.

use std::collections::VecDeque;

use httparse::{EMPTY_HEADER, Status};

use super::body::Body;
use super::{EXCHANGES_LIMIT, Event, HEAD_LIMIT, Head, State, Step, two, websocket};
use crate::{Fault, Side};

const FIELDS_LIMIT: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Length(u64),
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    UntilClose,
}

#[derive(Default)]
pub struct Reader {
    /// By [`Side`]. `None` between messages.
    bodies: [Option<(Body, Framing)>; 2],
    /// The requests that wait for a response, with their methods.
    asked: VecDeque<(u64, String)>,
    /// How much of each side's next head is known not to have its end.
    searched: [usize; 2],
}

impl Reader {
    pub(super) fn read(
        &mut self,
        side: Side,
        rest: &mut &[u8],
        last_exchange: &mut u64,
        events: &mut Vec<Event>,
    ) -> Result<Step, Fault> {
        loop {
            if let Some((body, framing)) = &mut self.bodies[side as usize] {
                if !read_body(body, framing, rest, events)? {
                    return Ok(Step::Wait);
                }
                self.bodies[side as usize]
                    .take()
                    .into_iter()
                    .for_each(|(body, _)| body.end(true, events));
            }
            let Some(head) = self.next_head(side, rest)? else { return Ok(Step::Wait) };
            let (exchange, method) = match (&head.method, head.is_interim()) {
                (Some(_), _) if self.asked.len() == EXCHANGES_LIMIT => {
                    return Err(Fault::ManyExchanges);
                }
                (Some(method), _) => {
                    *last_exchange += 1;
                    self.asked.push_back((*last_exchange, method.clone()));
                    (*last_exchange, String::new())
                }
                (None, true) => continue,
                (None, false) => self.asked.pop_front().unwrap_or((*last_exchange, String::new())),
            };
            let next = match (head.status, method.as_str()) {
                (Some(101), _) if head.says("upgrade", "websocket") => {
                    let is_compressed = head.says("sec-websocket-extensions", "permessage-deflate");
                    Some(State::WebSocket(
                        exchange,
                        [(); 2].map(|()| websocket::Reader::new(is_compressed)).into(),
                    ))
                }
                (Some(101), _) if head.says("upgrade", "h2c") => {
                    return Ok(Step::Switch(State::Two(Box::<two::Reader>::default())));
                }
                (Some(101), _) => Some(State::Raw),
                (Some(200..300), "CONNECT") => Some(State::Unknown),
                _ => None,
            };
            let body = (next.is_none())
                .then(|| Ok((Body::new(exchange, side, &head), framing(&head, &method)?)))
                .transpose();
            events.push(Event::Head(exchange, side, head));
            self.bodies[side as usize] = body?;
            if let Some(next) = next {
                return Ok(Step::Switch(next));
            }
        }
    }

    fn next_head(&mut self, side: Side, rest: &mut &[u8]) -> Result<Option<Head>, Fault> {
        let searched = std::mem::replace(&mut self.searched[side as usize], rest.len());
        let may_end = searched < 64
            || rest[searched - 2..].windows(2).any(|it| it == b"\n\r" || it == b"\n\n");
        let head = if may_end { parse_head(side, rest)? } else { None };
        match &head {
            Some(head) => (*rest, self.searched[side as usize]) = (&rest[head.text.len()..], 0),
            None if rest.len() > HEAD_LIMIT => return Err(Fault::LongHead),
            None => {}
        }
        Ok(head)
    }

    pub fn close(self, events: &mut Vec<Event>) {
        self.bodies
            .into_iter()
            .flatten()
            .for_each(|(body, framing)| body.end(framing == Framing::UntilClose, events));
    }

    pub fn bytes_held(&self) -> usize {
        self.bodies.iter().flatten().map(|(body, _)| body.bytes_held()).sum()
    }
}

fn parse_head(side: Side, bytes: &[u8]) -> Result<Option<Head>, Fault> {
    let mut headers = [EMPTY_HEADER; FIELDS_LIMIT];
    let (outcome, mut head) = match side {
        Side::Client => {
            let mut it = httparse::Request::new(&mut headers);
            let outcome = it.parse(bytes);
            (
                outcome,
                Head {
                    method: it.method.map(str::to_owned),
                    path: it.path.map(Vec::from),
                    ..Head::default()
                },
            )
        }
        Side::Server => {
            let mut it = httparse::Response::new(&mut headers);
            (it.parse(bytes), Head { status: it.code, ..Head::default() })
        }
    };
    let Status::Complete(length) = outcome.map_err(|_| Fault::Http)? else { return Ok(None) };
    let named = headers.iter().take_while(|it| !it.name.is_empty());
    head.fields = named.map(|it| (it.name.to_ascii_lowercase(), it.value.to_vec())).collect();
    head.text = bytes[..length].to_vec();
    Ok(Some(head))
}

/// `method` is that of the request, if `head` is a response's.
fn framing(head: &Head, method: &str) -> Result<Framing, Fault> {
    Ok(match head.field("content-length") {
        _ if method == "HEAD" || matches!(head.status, Some(204 | 304)) => Framing::Length(0),
        _ if head.says("transfer-encoding", "chunked") => Framing::ChunkSize,
        Some(length) => Framing::Length(length.parse().map_err(|_| Fault::Http)?),
        None if head.status.is_some() => Framing::UntilClose,
        None => Framing::Length(0),
    })
}

/// Says whether it has ended.
fn read_body(
    body: &mut Body,
    framing: &mut Framing,
    rest: &mut &[u8],
    events: &mut Vec<Event>,
) -> Result<bool, Fault> {
    const LINE_LIMIT: usize = 16 << 10;
    loop {
        let mut take = |most: u64| {
            let (taken, left) = rest.split_at(most.min(rest.len() as u64) as usize);
            body.read(taken, events);
            *rest = left;
            most - taken.len() as u64
        };
        *framing = match *framing {
            Framing::Length(0) => return Ok(true),
            Framing::Chunk(0) => Framing::ChunkEnd,
            Framing::Length(left) => Framing::Length(take(left)),
            Framing::Chunk(left) => Framing::Chunk(take(left)),
            Framing::UntilClose => {
                take(u64::MAX);
                return Ok(false);
            }
            Framing::ChunkSize | Framing::ChunkEnd | Framing::Trailers => {
                let Some(end) = memchr::memchr(b'\n', rest) else {
                    return if rest.len() > LINE_LIMIT { Err(Fault::Http) } else { Ok(false) };
                };
                let (line, left) = rest.split_at(end + 1);
                let next = match (*framing, httparse::parse_chunk_size(line)) {
                    (Framing::ChunkEnd, _) if line == b"\r\n" => Framing::ChunkSize,
                    (Framing::Trailers, _) if line == b"\r\n" => Framing::Length(0),
                    (Framing::ChunkSize, Ok(Status::Complete((_, 0)))) | (Framing::Trailers, _) => {
                        Framing::Trailers
                    }
                    (Framing::ChunkSize, Ok(Status::Complete((_, size)))) => Framing::Chunk(size),
                    _ => return Err(Fault::Http),
                };
                // Trailers and extensions can carry data too.
                if (*framing == Framing::Trailers && line.len() > 2) || line.contains(&b';') {
                    events.push(Event::Raw(body.side(), line.to_vec()));
                }
                *rest = left;
                next
            }
        };
        if rest.is_empty() && *framing != Framing::Length(0) {
            return Ok(false);
        }
    }
}
