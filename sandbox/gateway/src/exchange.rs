//! One request, from the guest to its server and back.

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::*;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode};
use porthole_ingest::{BLOCKED_HEADER, Ruled};
use porthole_policy::Host;
use serde_json::Value;

use crate::body::{self, Body, Reading, starts_as_json};
use crate::refusal::{Refusal, json_response};
use crate::scene::{self, Link, Scene};
use crate::screen::Screen;
use crate::{answer, boundary, websocket};

const BODY_PATIENCE: Duration = Duration::from_secs(120);
/// They are about one connection. `alt-svc` would lead a client to HTTP/3, which is not carried.
const NOT_PASSED_ON: [&str; 9] = [
    "alt-svc",
    "connection",
    "expect",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
];

/// `raw` has the request's head as it was sent.
pub async fn answer(
    link: Arc<Link>,
    is_tls: bool,
    request: Request<Incoming>,
    raw: Vec<u8>,
) -> Response<Body> {
    let (head, body) = request.into_parts();
    let host = named_host(&link, &head);
    let scene = Scene::new(&link, is_tls, host.as_ref().unwrap_or(&link.host), head.uri.path());
    let (mut reading, mut screen) = (
        Reading::new(body::of_client(body), &link.shared.held),
        Screen::new(&scene, head.uri.path()),
    );
    let admitted = async {
        let host = host?;
        check_framing(&head, &raw)?;
        Ok((host, inspect(&scene, &head, &mut reading, &mut screen).await?))
    };
    let mut own = match admitted.await {
        Ok((host, None)) => {
            let answer = forward(&scene, &host, head, reading, screen).await;
            let mut answer = answer.unwrap_or_else(|refusal| scene.refuse(refusal).response());
            answer.headers_mut().remove(BLOCKED_HEADER);
            return answer;
        }
        Ok((_, Some(denial))) => {
            // Under MCP's first transport the answer comes on another connection, so only a status can tell.
            let is_old = head.uri.path().trim_end_matches('/').ends_with("/messages")
                && head.uri.query().is_some();
            json_response(
                if is_old { StatusCode::FORBIDDEN } else { StatusCode::OK },
                denial.to_string(),
            )
        }
        Err(refusal) => {
            tokio::spawn(body::drain(reading.into_body()));
            scene.refuse(refusal).response()
        }
    };
    own.headers_mut().insert(BLOCKED_HEADER, HeaderValue::from_static("1"));
    own
}

/// The connection's host, as the request spells it.
fn named_host(link: &Link, head: &Parts) -> Result<String, Refusal> {
    if head.headers.get_all(HOST).iter().count() > 1 {
        return Err(Refusal::malformed("it has more than one Host"));
    }
    let header = head.headers.get(HOST).map(|it| Authority::try_from(it.as_bytes())).transpose();
    let (header, mut host) =
        (header.map_err(|_| Refusal::malformed("its Host is malformed"))?, link.host.clone());
    for named in header.iter().chain(head.uri.authority()) {
        host = named.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        if host == "10.0.2.2" {
            host = "127.0.0.1".to_owned();
        }
        let is_same = host == link.host
            || Host::address_of(&host).is_some_and(|it| Some(it) == Host::address_of(&link.host));
        if !is_same || named.port_u16().is_some_and(|it| it != link.port) {
            let own = scene::with_port(&link.host, link.port);
            return Err(Refusal::new(
                StatusCode::MISDIRECTED_REQUEST,
                format!("its Host is {named}, and its connection is to {own}"),
            ));
        }
    }
    Ok(host)
}

fn check_framing(head: &Parts, raw: &[u8]) -> Result<(), Refusal> {
    if head.method == Method::CONNECT {
        return Err(Refusal::malformed("the gateway opens no tunnel for a client"));
    } else if !head.headers.contains_key(TRANSFER_ENCODING) {
        return Ok(());
    }
    check_coding(&head.headers).map_err(Refusal::malformed)?;
    // hyper drops a length that stands beside chunks, so that is looked for in the head's own bytes.
    let has_length = |start: usize| {
        let lines =
            raw[start..].split(|&byte| byte == b'\n').take_while(|it| !it.trim_ascii().is_empty());
        lines.into_iter().any(|it| {
            it.get(..15).is_some_and(|name| name.eq_ignore_ascii_case(b"content-length:"))
        })
    };
    match memchr::memmem::find(raw, format!("{} {} HTTP/1.", head.method, head.uri).as_bytes())
        .is_some_and(has_length)
    {
        true => Err(Refusal::malformed(
            "its lengths conflict: it has Content-Length and Transfer-Encoding",
        )),
        false => Ok(()),
    }
}

fn check_coding(headers: &HeaderMap) -> Result<(), &'static str> {
    match Vec::from_iter(headers.get_all(TRANSFER_ENCODING)).as_slice() {
        [] => Ok(()),
        [only] if only.as_bytes().eq_ignore_ascii_case(b"chunked") => Ok(()),
        _ => Err("its Transfer-Encoding is not just `chunked`"),
    }
}

/// Reads as much as the policy must see. Gives what the client is to get, if it has a call that is denied.
async fn inspect(
    scene: &Scene,
    head: &Parts,
    reading: &mut Reading,
    screen: &mut Option<Screen>,
) -> Result<Option<Value>, Refusal> {
    let blocks = !scene.policy().gateway.block.is_empty();
    let needs_all = blocks || scene.shared().settings.recording.is_some();
    if !needs_all && screen.is_none() {
        return Ok(None);
    }
    let read = async {
        let is_packed = body::unpacker(&head.headers).is_some();
        reading.until(|piece| starts_as_json(piece).is_some()).await?;
        let is_needed =
            needs_all || is_packed || starts_as_json(reading.held.bytes()) == Some(true);
        if is_needed { reading.all(&head.headers).await.map(|()| true) } else { Ok(false) }
    };
    let late = |_| {
        Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            "its body was not whole within 2 minutes, so it cannot be decided on",
        )
    };
    if !tokio::time::timeout(BODY_PATIENCE, read).await.map_err(late)?? {
        return Ok(None);
    }
    let unpacked = reading.held.unpacked(&head.headers)?;
    let text = unpacked.as_ref().unwrap_or(&reading.held).bytes();
    if blocks {
        boundary::check_head(scene, head)?;
        boundary::check(scene, text, None)?;
        reading.trailers().into_iter().try_for_each(|it| boundary::check_headers(scene, it))?;
    }
    let Some(screen) = screen else { return Ok(None) };
    let kind = head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let has_lines = kind.contains("ndjson") || kind.contains("jsonl");
    if has_lines && porthole_protocols::parse_json(text).is_err() {
        for line in text.split(|&byte| byte == b'\n') {
            if let denial @ Some(_) = screen.request(line, true).await? {
                return Ok(denial);
            }
        }
        return Ok(None);
    }
    screen.request(text, kind.to_ascii_lowercase().contains("json")).await
}

fn strip(headers: &mut HeaderMap) {
    let listed = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|it| it.to_str().ok())
        .flat_map(|it| it.split(','));
    // The guest must not make the server read a body otherwise than it was read here.
    let listed = Vec::from_iter(
        listed.map(|it| it.trim().to_ascii_lowercase()).filter(|it| !it.starts_with("content-")),
    );
    listed
        .iter()
        .map(String::as_str)
        .chain(NOT_PASSED_ON)
        .for_each(|name| drop(headers.remove(name)));
}

async fn forward(
    scene: &Scene,
    host: &str,
    mut head: Parts,
    reading: Reading,
    screen: Option<Screen>,
) -> Result<Response<Body>, Refusal> {
    let (Link { port, shared, .. }, socket) = (&*scene.link, websocket::Opening::of(&mut head));
    let (scheme, target) = (
        if scene.is_tls { "https" } else { "http" },
        head.uri.path_and_query().map_or("/", |it| it.as_str()),
    );
    let authority = scene::authority(host, *port, scene.is_tls);
    let url = hyper::Uri::builder().scheme(scheme).authority(authority).path_and_query(target);
    head.uri =
        url.build().map_err(|why| Refusal::malformed(format!("its URL is malformed: {why}")))?;
    if let Some(recording) = &shared.settings.recording {
        return recording.answer(scene, &head, &reading.held, socket, screen).await;
    }
    strip(&mut head.headers);
    head.headers.remove(HOST);
    // HTTP/2 sends each apart, and HTTP/1 takes only one header.
    if let cookies @ [_, _, ..] =
        &Vec::from_iter(head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes))[..]
    {
        let joined = HeaderValue::try_from(cookies.join(&b"; "[..])).map_err(Refusal::malformed)?;
        head.headers.insert(COOKIE, joined);
    }
    socket.iter().for_each(|_| websocket::ask_for_upgrade(&mut head.headers));
    for key in shared.settings.keys.put_in(&scene.link.host, *port, &mut head.headers) {
        if !scene.is_tls && port % 1000 == 443 {
            return Err(Refusal::denied(format!(
                "on port {port}, {} goes only over TLS",
                key.variable
            )));
        }
        scene.rule(Ruled {
            subject: "key",
            verdict: "used",
            name: Some(key.variable.clone()),
            ..Ruled::default()
        });
    }
    let mut response = shared.upstream.send(Request::from_parts(head, reading.into_body())).await?;
    check_coding(response.headers())
        .map_err(|why| Refusal::of_server(format!("the answer cannot be read: {why}")))?;
    if response.headers().contains_key(TRANSFER_ENCODING)
        && response.headers().contains_key(CONTENT_LENGTH)
    {
        return Err(Refusal::of_server(
            "the answer's lengths conflict: it has Content-Length and Transfer-Encoding",
        ));
    }
    strip(response.headers_mut());
    *response.version_mut() = hyper::Version::HTTP_11;
    match (response.status() == StatusCode::SWITCHING_PROTOCOLS, socket) {
        (true, Some(socket)) => socket.join(scene, response, screen).await,
        (true, None) => {
            Err(Refusal::of_server("the server switched to a protocol that it was not asked for"))
        }
        (false, _) => answer::pass(scene, response.map(body::of_server), screen).await,
    }
}
