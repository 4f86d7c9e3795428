//! A server's answer, on its way to the guest: unpacked, with no key, and with no call that is denied.

use std::num::NonZeroUsize;

use bytes::Bytes;
use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use hyper::{HeaderMap, Response};
use porthole_protocols::MESSAGE_LIMIT;
use porthole_protocols::http::Unpacker;
use sse_core::{SseDecoder, SseEvent};

use crate::body::{self, Body, Held, Reading, starts_as_json};
use crate::refusal::Refusal;
use crate::scene::Scene;
use crate::screen::Screen;
use crate::scrub::Scrubber;

/// How the reason starts, in the row of an answer that its server did not finish.
pub const BROKE_OFF: &str = "the answer broke off";

pub async fn pass(
    scene: &Scene,
    response: Response<Body>,
    screen: Option<Screen>,
) -> Result<Response<Body>, Refusal> {
    let ((mut head, mut body), keys) = (response.into_parts(), &scene.shared().settings.keys);
    keys.scrub_headers(&mut head.headers);
    // A server can quote a key there too.
    head.extensions.remove::<hyper::ext::ReasonPhrase>();
    let screen = screen.filter(|it| it.is_listening() && head.status.is_success());
    let must_read = screen.is_some() || keys.has_any_for(&scene.link.host);
    if body.is_end_stream() || (!must_read && keys.all().is_empty()) {
        let scene = scene.clone();
        let body = body.map_err(move |it| scene.refuse(it)).boxed_unsync();
        return Ok(Response::from_parts(head, body));
    }
    let unpacker = body::unpacker(&head.headers).filter(|_| must_read);
    if let Some(unpacker) = &unpacker {
        let coding = &head.headers[CONTENT_ENCODING];
        let why = format!(
            "its Content-Encoding is {coding:?}, and it must be looked through for keys or calls"
        );
        unpacker.check().map_err(|_| unreadable(why))?;
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(CONTENT_LENGTH);
    }
    body = Cleaning {
        scene: scene.clone(),
        body,
        unpacker,
        scrubber: Scrubber::default(),
        trailers: None,
        has_ended: false,
    }
    .into_body();
    let Some(mut screen) = screen else { return Ok(Response::from_parts(head, body)) };
    let kind = head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    if kind.to_ascii_lowercase().contains("text/event-stream") {
        head.headers.remove(CONTENT_LENGTH);
        return Ok(Response::from_parts(head, Events::new(scene, screen).into_body(body)));
    }
    let mut reading = Reading::new(body, &scene.shared().held);
    reading.all(&head.headers).await.map_err(unreadable)?;
    if starts_as_json(reading.held.bytes()) == Some(true) {
        screen.answer(reading.held.bytes()).await?;
        screen.finish().await?;
    } else {
        // A client that asked for a stream reads one, whatever its type is said to be.
        let mut events = Events::new(scene, screen);
        events.take(reading.held.bytes(), &mut Vec::new()).await?;
        events.finish(&mut Vec::new()).await?;
    }
    Ok(Response::from_parts(head, reading.into_body()))
}

fn unreadable(why: impl std::fmt::Display) -> Refusal {
    Refusal::of_server(format!("the answer cannot be read: {why}"))
}

struct Cleaning {
    scene: Scene,
    body: Body,
    unpacker: Option<Unpacker>,
    scrubber: Scrubber,
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

impl Cleaning {
    fn into_body(self) -> Body {
        let next = async |mut own: Self| {
            let frame = own.next().await.map_err(|it| own.scene.refuse(it))?;
            Ok(frame.map(|it| (it, own)))
        };
        StreamBody::new(stream::try_unfold(self, next)).boxed_unsync()
    }

    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Refusal> {
        let keys = &self.scene.shared().settings.keys;
        while !self.has_ended {
            let clean = match self.body.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(piece)) => {
                    let unpacked = self
                        .unpacker
                        .as_mut()
                        .map(|it| it.read(&piece))
                        .transpose()
                        .map_err(unreadable)?;
                    self.scrubber.pass(&keys.forms, unpacked.as_deref().unwrap_or(&piece))
                }
                last => {
                    self.trailers = last.and_then(|it| it.err()?.into_trailers().ok());
                    self.trailers.iter_mut().for_each(|it| keys.scrub_headers(it));
                    self.has_ended = true;
                    self.scrubber.finish()
                }
            };
            if !clean.is_empty() {
                return Ok(Some(Frame::data(clean.into())));
            }
        }
        Ok(self.trailers.take().map(Frame::trailers))
    }
}

/// A stream of events, each of which passes once it is whole, unless it is part of a call that is not.
struct Events {
    scene: Scene,
    screen: Screen,
    decoder: SseDecoder,
    held: Held,
}

impl Events {
    fn new(scene: &Scene, screen: Screen) -> Self {
        let decoder =
            SseDecoder::with_limit(NonZeroUsize::new(MESSAGE_LIMIT).expect("it is not 0"));
        Self { scene: scene.clone(), screen, decoder, held: Held::new(&scene.shared().held) }
    }

    fn into_body(self, body: Body) -> Body {
        let next = async |state: Option<(Self, Body)>| {
            let ((mut own, mut body), mut passed) = (state?, Vec::new());
            let (outcome, goes_on) = match body.frame().await {
                Some(Err(broken)) => return Some((Err(broken), None)),
                Some(Ok(frame)) => {
                    (own.take(&frame.into_data().unwrap_or_default(), &mut passed).await, true)
                }
                None => (own.finish(&mut passed).await, false),
            };
            let goes_on = goes_on && outcome.is_ok();
            if let Err(refusal) = outcome {
                passed.extend(
                    format!("event: error\ndata: {}\n\n", own.scene.refuse(refusal).json()).bytes(),
                );
            }
            Some((Ok(Frame::data(passed.into())), goes_on.then_some((own, body))))
        };
        StreamBody::new(stream::unfold(Some((self, body)), next)).boxed_unsync()
    }

    async fn take(&mut self, mut rest: &[u8], passed: &mut Vec<u8>) -> Result<(), Refusal> {
        while !rest.is_empty() {
            let (before, event) = (rest, self.decoder.next(&mut rest));
            self.held.add(&before[..before.len() - rest.len()]).map_err(unreadable)?;
            let is_between_events = match event.transpose().map_err(unreadable)? {
                Some(SseEvent::Message(event)) => {
                    self.screen.answer(event.data.as_bytes()).await.map(|()| true)?
                }
                // A comment keeps a connection alive, and a line's end can trail its event.
                _ => {
                    [&b"\n\n"[..], b"\r\n\r\n"].iter().any(|it| self.held.bytes().ends_with(it))
                        || self.held.bytes() == b"\n"
                }
            };
            if is_between_events && !self.screen.is_within_call() {
                passed.extend(self.held.take());
            }
        }
        Ok(())
    }

    async fn finish(&mut self, passed: &mut Vec<u8>) -> Result<(), Refusal> {
        // Some clients take a last event that lacks its end.
        if let Some(Ok(SseEvent::Message(event))) = self.decoder.next(&mut &b"\n\n"[..]) {
            self.screen.answer(event.data.as_bytes()).await?;
        }
        self.screen.finish().await?;
        passed.extend(self.held.take());
        Ok(())
    }
}
