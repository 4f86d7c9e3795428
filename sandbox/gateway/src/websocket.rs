//! Carries a WebSocket, message by message.

use futures::{Sink, SinkExt, Stream, StreamExt};
use hyper::body::Incoming;
use hyper::header::*;
use hyper::http::request::Parts;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use porthole_protocols::MESSAGE_LIMIT;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::sync::Mutex;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::body::{self, Body};
use crate::boundary;
use crate::refusal::Refusal;
use crate::scene::Scene;
use crate::screen::Screen;

/// From RFC 6455.
const ACCEPT_SALT: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// A client's request for one.
pub struct Opening {
    upgrade: OnUpgrade,
    key: HeaderValue,
}

/// With no extension, since what is compressed could not be looked through.
pub fn ask_for_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
}

async fn socket(upgraded: Upgraded, role: Role) -> WebSocketStream<TokioIo<Upgraded>> {
    let limits = WebSocketConfig::default()
        .max_message_size(Some(MESSAGE_LIMIT))
        .max_frame_size(Some(MESSAGE_LIMIT));
    WebSocketStream::from_raw_socket(
        TokioIo::new(upgraded),
        role,
        Some(limits.read_buffer_size(16 << 10)),
    )
    .await
}

impl Opening {
    pub fn of(request: &mut Parts) -> Option<Self> {
        request
            .headers
            .get(UPGRADE)
            .filter(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"))?;
        Some(Self {
            key: request.headers.get(SEC_WEBSOCKET_KEY)?.clone(),
            upgrade: request.extensions.remove()?,
        })
    }

    pub async fn join(
        self,
        scene: &Scene,
        mut response: Response<Incoming>,
        screen: Option<Screen>,
    ) -> Result<Response<Body>, Refusal> {
        let server = hyper::upgrade::on(&mut response)
            .await
            .map_err(|why| Refusal::caused_by("no WebSocket", &why))?;
        let (to_server, from_server) = socket(server, Role::Client).await.split();
        let to_server =
            to_server.sink_map_err(|why| Refusal::caused_by("its WebSocket broke", &why));
        Ok(self.accept(scene, response.into_parts().0.headers, (to_server, from_server), screen))
    }

    /// `server` is a real one, or a recording.
    pub fn accept<To, From>(
        self,
        scene: &Scene,
        mut headers: HeaderMap,
        server: (To, From),
        screen: Option<Screen>,
    ) -> Response<Body>
    where
        To: Sink<Message, Error = Refusal> + Send + Unpin + 'static,
        From: Stream<Item = Result<Message, Error>> + Send + Unpin + 'static,
    {
        scene.shared().settings.keys.scrub_headers(&mut headers);
        ask_for_upgrade(&mut headers);
        let proof = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[self.key.as_bytes(), ACCEPT_SALT].concat());
        headers.insert(
            SEC_WEBSOCKET_ACCEPT,
            data_encoding::BASE64.encode(proof.as_ref()).try_into().expect("base64 fits"),
        );
        let scene = scene.clone();
        tokio::spawn(async move {
            let Ok(client) = self.upgrade.await else { return };
            let (to_client, from_client) = socket(client, Role::Server).await.split();
            let relay = Relay { scene, screen: screen.into(), to_client: to_client.into() };
            let ended = tokio::select! {
                ended = relay.outward(from_client, server.0) => ended,
                ended = relay.inward(server.1) => ended,
            };
            if let Err(refusal) = ended {
                relay.tell(Message::text(relay.scene.refuse(refusal).json())).await;
            }
            let _ = relay.to_client.lock().await.close().await;
        });
        let mut response = Response::new(body::whole(""));
        (*response.status_mut(), *response.headers_mut()) =
            (StatusCode::SWITCHING_PROTOCOLS, headers);
        response
    }
}

struct Relay<Client> {
    scene: Scene,
    screen: Mutex<Option<Screen>>,
    to_client: Mutex<Client>,
}

fn payload(message: &Message) -> bytes::Bytes {
    message.clone().into_data()
}

/// A peer that only goes away is no fault.
async fn next(
    from: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
) -> Result<Option<Message>, Refusal> {
    match from.next().await {
        Some(Err(Error::Capacity(_))) => Err(body::too_large()),
        other => Ok(other.and_then(Result::ok)),
    }
}

impl<Client: Sink<Message> + Unpin> Relay<Client> {
    async fn tell(&self, message: Message) {
        let _ = self.to_client.lock().await.send(message).await;
    }

    async fn outward(
        &self,
        mut client: impl Stream<Item = Result<Message, Error>> + Unpin,
        mut server: impl Sink<Message, Error = Refusal> + Unpin,
    ) -> Result<(), Refusal> {
        while let Some(message) = next(&mut client).await? {
            let bytes = payload(&message);
            boundary::check(&self.scene, &bytes, None)?;
            let denial = match &mut *self.screen.lock().await {
                Some(screen) if message.is_text() || message.is_binary() => {
                    screen.request(&bytes, false).await?
                }
                _ => None,
            };
            match (denial, message) {
                (Some(denial), _) => self.tell(Message::text(denial.to_string())).await,
                // Each side's pings are answered here.
                (_, Message::Pong(_)) => {}
                (_, close @ Message::Close(_)) => drop(server.send(close).await),
                (_, message) => server.send(message).await?,
            }
        }
        Ok(())
    }

    async fn inward(
        &self,
        mut server: impl Stream<Item = Result<Message, Error>> + Unpin,
    ) -> Result<(), Refusal> {
        let (keys, mut held, mut held_bytes) = (&self.scene.shared().settings.keys, Vec::new(), 0);
        while let Some(message) = next(&mut server).await? {
            let bytes = keys.scrubbed(&payload(&message));
            let text = || String::from_utf8_lossy(&bytes).into_owned();
            let clean = match message {
                Message::Text(_) => Message::text(text()),
                Message::Binary(_) => Message::binary(bytes.clone()),
                Message::Close(frame) => {
                    let frame =
                        frame.map(|it| tokio_tungstenite::tungstenite::protocol::CloseFrame {
                            reason: text().into(),
                            ..it
                        });
                    self.tell(Message::Close(frame)).await;
                    continue;
                }
                _ => continue,
            };
            held.push(clean);
            if let Some(screen) = &mut *self.screen.lock().await {
                screen.answer(&bytes).await?;
                held_bytes += bytes.len() + size_of::<Message>();
                match screen.is_within_call() {
                    true if held_bytes > MESSAGE_LIMIT => return Err(body::too_large()),
                    true => continue,
                    false => held_bytes = 0,
                }
            }
            for message in std::mem::take(&mut held) {
                self.tell(message).await;
            }
        }
        Ok(())
    }
}
