//! Bodies: as they stream, and held whole for a decision.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use hyper::{HeaderMap, StatusCode};
use porthole_protocols::MESSAGE_LIMIT;
use porthole_protocols::http::Unpacker;

use crate::refusal::Refusal;

pub type Body = UnsyncBoxBody<Bytes, Refusal>;

/// Of all that a session's connections hold.
const HELD_LIMIT: usize = 256 << 20;
const DRAIN_PATIENCE: Duration = Duration::from_secs(10);

/// Bytes that wait for a decision, and count against the session's limit meanwhile.
pub struct Held {
    bytes: Vec<u8>,
    counted: usize,
    total: Arc<AtomicUsize>,
}

/// A body, and what has been read of it.
pub struct Reading {
    pub held: Held,
    rest: Body,
    trailers: Option<Frame<Bytes>>,
    has_ended: bool,
}

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn of_client(body: Incoming) -> Body {
    body.map_err(|why| Refusal::malformed(format!("its body broke off: {why}"))).boxed_unsync()
}

pub fn of_server(body: Incoming) -> Body {
    body.map_err(|why| Refusal::caused_by(crate::BROKE_OFF, &why)).boxed_unsync()
}

/// A client reads no answer until it has sent its whole request.
pub async fn drain(mut body: Body) {
    let all = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(DRAIN_PATIENCE, all).await;
}

pub fn unpacker(headers: &HeaderMap) -> Option<Unpacker> {
    let codings =
        headers.get_all(CONTENT_ENCODING).iter().map(|it| it.to_str().unwrap_or("?").trim());
    Unpacker::new(&Vec::from_iter(codings).join(","))
}

pub fn too_large() -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "it is past 32 MiB, which is too much to decide on")
}

/// `None` until a byte tells. Some readers take JSON with a byte-order mark, or in UTF-16 or UTF-32.
pub fn starts_as_json(bytes: &[u8]) -> Option<bool> {
    let is_filler =
        |byte: &&u8| byte.is_ascii_whitespace() || b"\0\xef\xbb\xbf\xfe\xff".contains(byte);
    let start = bytes.iter().position(|it| !is_filler(&it));
    match memchr::memmem::find(&bytes[..start.unwrap_or(bytes.len())], &[0; 4]) {
        Some(_) => Some(false),
        None => start.map(|it| b"{[".contains(&bytes[it])),
    }
}

impl Held {
    pub fn new(total: &Arc<AtomicUsize>) -> Self {
        Self { bytes: Vec::new(), counted: 0, total: total.clone() }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn add(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.counted += bytes.len();
        if self.total.fetch_add(bytes.len(), SeqCst) + bytes.len() > HELD_LIMIT {
            return Err(Refusal::new(
                StatusCode::TOO_MANY_REQUESTS,
                "256 MiB of bodies wait for a decision already",
            ));
        } else if self.counted > MESSAGE_LIMIT {
            return Err(too_large());
        }
        self.bytes.extend(bytes);
        Ok(())
    }

    pub fn take(&mut self) -> Vec<u8> {
        self.total.fetch_sub(std::mem::take(&mut self.counted), SeqCst);
        std::mem::take(&mut self.bytes)
    }

    /// `None` if it is not packed.
    pub fn unpacked(&self, headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
        let (Some(mut unpacker), mut plain) = (unpacker(headers), Self::new(&self.total)) else {
            return Ok(None);
        };
        for piece in self.bytes.chunks(16 << 10) {
            plain.add(&unpacker.read(piece).map_err(Refusal::malformed)?)?;
        }
        Ok(Some(plain))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.take();
    }
}

impl Reading {
    pub fn new(rest: Body, total: &Arc<AtomicUsize>) -> Self {
        Self { held: Held::new(total), rest, trailers: None, has_ended: false }
    }

    /// Reads until the body ends, or a piece of it `is_enough`.
    pub async fn until(&mut self, mut is_enough: impl FnMut(&[u8]) -> bool) -> Result<(), Refusal> {
        while !self.has_ended {
            match self.rest.frame().await.transpose()?.map(Frame::into_data) {
                None => self.has_ended = true,
                Some(Err(trailers)) => self.trailers = Some(trailers),
                Some(Ok(piece)) => {
                    self.held.add(&piece)?;
                    if is_enough(&piece) {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    pub async fn all(&mut self, headers: &HeaderMap) -> Result<(), Refusal> {
        let length =
            headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
        if length > Some(MESSAGE_LIMIT as u64) {
            Err(too_large())
        } else {
            self.until(|_| false).await
        }
    }

    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_ref()?.trailers_ref()
    }

    /// All of it, from its start.
    pub fn into_body(mut self) -> Body {
        let start = Bytes::from(self.held.take());
        match (self.has_ended, self.trailers) {
            (true, None) => whole(start),
            (false, None) if start.is_empty() => self.rest,
            (has_ended, trailers) => {
                let read = stream::iter([Frame::data(start)].into_iter().chain(trailers).map(Ok));
                let rest = BodyStream::new(self.rest).take(if has_ended { 0 } else { usize::MAX });
                StreamBody::new(read.chain(rest)).boxed_unsync()
            }
        }
    }
}
