//! Answers from a recording, in place of the servers.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use futures::channel::mpsc;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::header::{CONTENT_LENGTH, HeaderName, HeaderValue, RANGE};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Response, StatusCode};
use porthole_detect::{Place, masked};
use porthole_ingest::Ruled;
use porthole_protocols::parse_json;
use tokio_tungstenite::tungstenite::Message;

use crate::BROKE_OFF;
use crate::body::{self, Body, Held};
use crate::refusal::Refusal;
use crate::scene::Scene;
use crate::screen::Screen;
use crate::websocket::Opening;

const BEFORE_A_BREAK: std::time::Duration = std::time::Duration::from_millis(50);
/// They name the caller or its session, and do not change a model's answer.
const UNCOMPARED: [&str; 4] = ["metadata", "prompt_cache_key", "safety_identifier", "user"];
/// A body is stored unpacked, and is sent whole.
const OUTDATED: [&str; 5] =
    ["alt-svc", "connection", "content-encoding", "keep-alive", "transfer-encoding"];

/// As it was stored, and so masked.
pub struct Exchange {
    /// Its request's row.
    pub seq: i64,
    pub method: String,
    /// With its query, and with no port that its scheme implies.
    pub url: String,
    pub request_head: String,
    pub request_body: Vec<u8>,
    pub status: u16,
    pub response_head: String,
    /// `None` if it is not all stored.
    pub response_body: Option<Bytes>,
    /// A WebSocket's, each with whether the client sent it.
    pub messages: Vec<(bool, Bytes)>,
    pub broke_off: bool,
    pub is_replaced: bool,
}

/// Those with one request, and how many have been given.
type Turns = (Vec<Arc<Exchange>>, usize);

pub struct Recording {
    /// By method and URL, and then by the body.
    exchanges: Mutex<HashMap<String, HashMap<blake3::Hash, Turns>>>,
    parting: OnceLock<String>,
}

/// The same for two bodies that say the same.
fn digest(body: &[u8]) -> blake3::Hash {
    if let Ok(mut json) = parse_json(body) {
        json.as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|key, _| !UNCOMPARED.contains(&key.as_str())));
        json.sort_all_objects();
        return blake3::hash(json.to_string().as_bytes());
    }
    // The boundary between a form's parts is random.
    let boundary =
        memchr::memmem::find(body, b"\r\n").filter(|&end| end > 8 && body.starts_with(b"--"));
    let (mut hasher, mut start) = (blake3::Hasher::new(), 0);
    for (at, length) in boundary
        .into_iter()
        .flat_map(|end| memchr::memmem::find_iter(body, &body[..end]).map(move |at| (at, end)))
    {
        hasher.update(&body[std::mem::replace(&mut start, at + length)..at]).update(b"\0");
    }
    hasher.update(&body[start..]).finalize()
}

fn request_line(method: &str, url: &str, headers: &HeaderMap) -> String {
    let range = headers.get(RANGE).and_then(|it| it.to_str().ok()).map(|it| format!(" ({it})"));
    format!("{method} {url}{}", range.unwrap_or_default())
}

/// What was sent of it arrives first.
fn broken(start: Bytes) -> Body {
    let end = stream::once(async {
        tokio::time::sleep(BEFORE_A_BREAK).await;
        Err(Refusal::of_server(format!("{BROKE_OFF}, as it did in the recording")))
    });
    StreamBody::new(stream::iter([Ok(Frame::data(start))]).chain(end)).boxed_unsync()
}

fn as_stored(scene: &Scene, bytes: &[u8]) -> Vec<u8> {
    let hits = scene.shared().settings.secrets.lock().vault.find(bytes, Place::Text);
    masked(bytes, &hits).into_owned()
}

fn headers_of(head: &str) -> HeaderMap {
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let name = HeaderName::try_from(name).ok().filter(|it| !OUTDATED.contains(&it.as_str()))?;
        Some((name, HeaderValue::try_from(value.trim()).ok()?))
    };
    head.lines().filter_map(header).collect()
}

impl Recording {
    /// They are in the order in which they were made.
    pub fn new(all: Vec<Exchange>) -> Self {
        let mut exchanges = HashMap::<_, HashMap<_, Turns>>::new();
        for mut it in all {
            let body = digest(&std::mem::take(&mut it.request_body));
            exchanges
                .entry(request_line(&it.method, &it.url, &headers_of(&it.request_head)))
                .or_default()
                .entry(body)
                .or_default()
                .0
                .push(it.into());
        }
        Self { exchanges: exchanges.into(), parting: OnceLock::new() }
    }

    /// The first request that had no answer, and why.
    pub fn parting(&self) -> Option<&str> {
        self.parting.get().map(String::as_str)
    }

    fn missing(&self, scene: &Scene, request: &str, why: &str) -> Refusal {
        let words = format!("{request:.300} has no recorded answer: {why}");
        let _ = self.parting.set(words.clone());
        scene.rule(Ruled {
            subject: "replay",
            verdict: "missing",
            reason: Some(why.to_owned()),
            ..Ruled::default()
        });
        Refusal { has_row: true, ..Refusal::new(StatusCode::GONE, words) }
    }

    fn find(
        &self,
        request: &str,
        body: blake3::Hash,
        may_repeat: bool,
    ) -> Result<Arc<Exchange>, String> {
        let mut exchanges = self.exchanges.lock().expect("no holder panics");
        let alike = exchanges.get_mut(request).ok_or("the record has no such request")?;
        if let Some((all, given)) = alike.get_mut(&body) {
            *given += 1;
            let next = all.get(*given - 1).or(all.last().filter(|_| may_repeat));
            return next.cloned().ok_or_else(|| {
                format!(
                    "the session made it fewer times, the last in row {}",
                    all[all.len() - 1].seq
                )
            });
        }
        Err(
            match alike.values().filter_map(|(all, given)| all.get(*given)).map(|it| it.seq).min() {
                Some(seq) => format!("its body differs from that of row {seq}, which was next"),
                None => "its body differs from all that the session sent there".to_owned(),
            },
        )
    }

    pub(crate) async fn answer(
        &self,
        scene: &Scene,
        head: &Parts,
        body: &Held,
        socket: Option<Opening>,
        screen: Option<Screen>,
    ) -> Result<Response<Body>, Refusal> {
        let url = as_stored(scene, head.uri.to_string().as_bytes());
        let request =
            request_line(head.method.as_str(), &String::from_utf8_lossy(&url), &head.headers);
        let body = digest(&as_stored(
            scene,
            body.unpacked(&head.headers)?.as_ref().unwrap_or(body).bytes(),
        ));
        let found = self
            .find(&request, body, head.method.is_safe())
            .map_err(|why| self.missing(scene, &request, &why))?;
        let unstored = || {
            self.missing(scene, &request, &format!("that of row {} is not all stored", found.seq))
        };
        let (body, mut headers) =
            (found.response_body.clone().ok_or_else(unstored)?, headers_of(&found.response_head));
        let status = StatusCode::from_u16(found.status).map_err(|_| unstored())?;
        match socket.filter(|_| status == StatusCode::SWITCHING_PROTOCOLS) {
            Some(socket) => {
                return Ok(socket.accept(
                    scene,
                    headers,
                    conversation(scene, request, &found),
                    screen,
                ));
            }
            None if status.is_informational() => return Err(unstored()),
            None => {}
        }
        if found.is_replaced {
            let reason = Some(format!("in place of the answer to row {}", found.seq));
            scene.rule(Ruled {
                subject: "replay",
                verdict: "replaced",
                reason,
                ..Ruled::default()
            });
        }
        if head.method != Method::HEAD {
            headers.remove(CONTENT_LENGTH);
        }
        let mut response =
            Response::new(if found.broke_off { broken(body) } else { body::whole(body) });
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        crate::answer::pass(scene, response, screen).await
    }
}

type Heard = Result<Message, tokio_tungstenite::tungstenite::Error>;

/// A server that says what was said next, whenever the client has said what it did.
fn conversation(
    scene: &Scene,
    request: String,
    exchange: &Exchange,
) -> (
    impl futures::Sink<Message, Error = Refusal> + Send + Unpin + use<>,
    mpsc::UnboundedReceiver<Heard>,
) {
    let ((said, heard), mut rest) = (mpsc::unbounded(), VecDeque::from(exchange.messages.clone()));
    let speak = move |rest: &mut VecDeque<(bool, Bytes)>| {
        while let Some((_, bytes)) = rest.pop_front_if(|(is_clients, _)| !*is_clients) {
            let _ = said.unbounded_send(Ok(bytes
                .clone()
                .try_into()
                .map_or(Message::Binary(bytes), Message::Text)));
        }
    };
    speak(&mut rest);
    let scene = scene.clone();
    let listen = move |(), message: Message| {
        let is_data = message.is_text() || message.is_binary();
        let own = digest(&as_stored(&scene, &message.into_data()));
        let is_expected =
            !is_data || rest.pop_front().is_some_and(|(_, bytes)| digest(&bytes) == own);
        let recording = scene.shared().settings.recording.as_ref().filter(|_| !is_expected);
        let parting = recording.map(|it| {
            it.missing(
                &scene,
                &request,
                "a message on its WebSocket differs from the one that was next",
            )
        });
        std::future::ready(parting.map_or_else(
            || {
                speak(&mut rest);
                Ok(())
            },
            Err,
        ))
    };
    (futures::sink::unfold((), listen), heard)
}
