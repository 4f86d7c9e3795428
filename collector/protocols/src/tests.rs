use std::io::Write;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::http::{Connection, Event};
use crate::models::Reply;
use crate::{Exchange, Fault, Said, Side, mcp};

use Side::{Client, Server};

type Transcript = Vec<(Side, Vec<u8>)>;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn message(first_lines: &str, body: &[u8]) -> Vec<u8> {
    [format!("{first_lines}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

fn events_of(values: &[Value]) -> Vec<u8> {
    let chunk = |value: &Value| {
        format!("data: {}\r\n\r\n", value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    let chunks =
        String::from_iter(values.iter().map(chunk).map(|it| format!("{:x}\r\n{it}\r\n", it.len())));
    format!("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n").into()
}

fn post(path: &str, body: &Value, answer: Vec<u8>) -> Transcript {
    vec![
        (Client, message(&format!("POST {path} HTTP/1.1\r\nHost: a"), body.to_string().as_bytes())),
        (Server, answer),
    ]
}

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
}

fn http2() -> Transcript {
    let mut encoders = [(); 2].map(|()| loona_hpack::Encoder::new());
    let mut block = |side: Side, fields: &[(&str, &str)]| {
        encoders[side as usize].encode(fields.iter().map(|(a, b)| (a.as_bytes(), b.as_bytes())))
    };
    let first = block(Client, &[(":method", "POST"), (":path", "/one"), (":authority", "a")]);
    let second = block(Client, &[(":method", "GET"), (":path", "/two"), (":authority", "a")]);
    let answers = [
        block(Server, &[(":status", "200"), ("content-encoding", "zstd")]),
        block(Server, &[(":status", "404")]),
    ];
    vec![
        (Server, frame(4, 0, 0, &[])),
        (
            Client,
            [
                b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
                frame(1, 0, 1, &first[..3]),
                frame(9, 4, 1, &first[3..]),
            ]
            .concat(),
        ),
        (Client, [frame(1, 5, 3, &second), frame(0, 9, 1, b"\x02up\0\0")].concat()),
        (
            Server,
            [
                frame(1, 4, 3, &answers[0]),
                frame(1, 5, 1, &answers[1]),
                frame(0, 1, 3, &zstd::encode_all(&b"down"[..], 1).unwrap()),
            ]
            .concat(),
        ),
    ]
}

fn websocket() -> Transcript {
    let upgrade = "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n";
    // RFC 7692's "Hello", and the same again from the window that it left.
    let compressed = b"\xc1\x07\xf2\x48\xcd\xc9\xc9\x07\x00\xc1\x05\xf2\x00\x11\x00\x00";
    vec![
        (Client, b"GET /ws HTTP/1.1\r\nUpgrade: websocket\r\n\r\n".to_vec()),
        (Server, [upgrade.as_bytes(), compressed].concat()),
        (Client, b"\x01\x81\x01\x01\x01\x01i\x89\x00\x80\x81\x02\x02\x02\x02k".to_vec()),
    ]
}

fn http1() -> Transcript {
    vec![
        (Client, [message("POST /one HTTP/1.1\r\nContent-Encoding: gzip", &gzip(b"up")), b"HEAD /two HTTP/1.1\r\n\r\nGET /three HTTP/1.0\n\n".to_vec()].concat()),
        (Server, b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\ndo\r\n2\r\nwn\r\n0\r\n\r\n".to_vec()),
        (Server, b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nHTTP/1.0 200 OK\r\n\r\nto the end".to_vec()),
    ]
}

fn chat_stream() -> Transcript {
    let delta =
        |delta: Value| json!({ "model": "m-1", "choices": [{ "index": 0, "delta": delta }] });
    let usage = |output: u8| json!({ "choices": [], "usage": { "prompt_tokens": 11, "completion_tokens": output } });
    let events = [
        delta(json!({ "content": "Look" })),
        delta(
            json!({ "content": "ing.", "tool_calls": [{ "index": 0, "id": "c1", "function": { "name": "sh", "arguments": "{\"a\"" } }] }),
        ),
        delta(json!({ "tool_calls": [{ "index": 0, "function": { "arguments": ":1}" } }] })),
        usage(3),
        usage(7),
        "[DONE]".into(),
    ];
    post(
        "/v1/chat/completions",
        &json!({ "model": "m", "messages": [{ "role": "user", "content": "Hi" }] }),
        events_of(&events),
    )
}

fn read(transcript: &Transcript, piece: usize) -> Vec<Event> {
    let (mut connection, mut events) = (Connection::default(), Vec::new());
    for (side, bytes) in transcript {
        bytes.chunks(piece).for_each(|piece| connection.read(*side, piece, &mut events));
    }
    connection.close(&mut events);
    events
}

/// A line for each message.
fn told(transcript: &Transcript, piece: usize) -> Vec<String> {
    let mut lines = std::collections::BTreeMap::<_, String>::new();
    for event in read(transcript, piece) {
        let (key, words) = match event {
            Event::Head(number, side, head) => {
                let start =
                    head.path.unwrap_or_else(|| head.status.unwrap_or(0).to_string().into());
                ((number, side as u8), [start, b" ".into()].concat())
            }
            Event::Body(number, side, bytes) | Event::Message(number, side, bytes) => {
                ((number, side as u8), bytes)
            }
            Event::End(number, side, is_whole) => {
                ((number, side as u8), if is_whole { "" } else { " (cut)" }.into())
            }
            Event::Raw(side, bytes) => ((0, side as u8), bytes),
            Event::Stray(..) => continue,
            Event::Fault(fault) => ((u64::MAX, 0), format!("{fault:?}").into()),
        };
        *lines.entry(key).or_default() += &String::from_utf8_lossy(&words);
    }
    lines.into_values().collect()
}

fn said(transcript: &Transcript, piece: usize) -> Vec<Said> {
    let (mut exchange, mut said) = (None, Vec::new());
    for event in read(transcript, piece) {
        match (event, &mut exchange) {
            (Event::Head(_, Client, head), _) => exchange = Some(Exchange::new(&head)),
            (Event::Head(_, Server, head), Some(it)) => it.answer(&head),
            (Event::Body(_, side, bytes), Some(it)) => it.body(side, &bytes, &mut said),
            (Event::Message(_, side, bytes), Some(it)) => it.message(side, &bytes, &mut said),
            (Event::End(_, side, is_whole), Some(it)) => it.end(side, is_whole, &mut said),
            _ => {}
        }
    }
    said
}

#[test]
fn a_connection_reads_the_same_however_it_is_cut() {
    let raw = |text: &str| vec![(Client, text.into())];
    for piece in [1, 2, 7, 4096] {
        assert_eq!(
            told(&http1(), piece),
            ["/one up", "201 down", "/two ", "200 ", "/three ", "200 to the end"]
        );
        assert_eq!(told(&http2(), piece), ["/one up", "404 ", "/two ", "200 down"]);
        assert_eq!(told(&websocket(), piece), ["/ws hi", "101 HelloHello"]);
        for text in ["PING\r\n", "GET key\r\n", "SET", "\0\x01"] {
            assert_eq!(told(&raw(text), piece), [text]);
        }
    }
}

#[test]
fn usage_that_a_stream_gives_twice_counts_once() {
    for piece in [1, 4096] {
        let [Said::Request(request), Said::Call(call), Said::Reply(reply)] =
            &said(&chat_stream(), piece)[..]
        else {
            panic!()
        };
        assert_eq!(
            (&*request.turns[0].text, &*call.tool, &*call.arguments),
            ("Hi", "sh", "{\"a\":1}")
        );
        let Reply { text, input_tokens, output_tokens, .. } = reply;
        assert_eq!((&**text, *input_tokens, *output_tokens), ("Looking.", Some(11), Some(7)));
    }
}

#[test]
fn each_kind_of_bad_message_is_named() {
    let answered =
        |answer: Vec<u8>| vec![(Client, b"GET / HTTP/1.1\r\n\r\n".to_vec()), (Server, answer)];
    let bomb = zstd::encode_all(&vec![0; 64 << 20][..], 1).unwrap();
    for (answer, fault) in [
        (message("HTTP/1.1 200 OK\r\nContent-Encoding: zstd", &bomb), "Bomb"),
        (
            message("HTTP/1.1 200 OK\r\nContent-Encoding: gzip", b"not compressed at all"),
            "Encoding",
        ),
        (message("HTTP/1.1 200 OK\r\nContent-Encoding: br", b"\x11\x1e"), "Encoding"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n".to_vec(), "Http"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n".to_vec(), "Http"),
        ([&b"HTTP/1.1 200 OK\r\nA: "[..], &[b'a'; 300 << 10]].concat(), "LongHead"),
        (
            [&b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n\x82\x7f\x7f"[..], &[0xff; 7]]
                .concat(),
            "LongMessage",
        ),
    ] {
        assert_eq!(told(&answered(answer), 512).pop().unwrap(), fault);
    }
    let deep = vec![(Client, message("POST /v1/messages HTTP/1.1", &[b'['; 100_000]))];
    assert_eq!(said(&deep, 4096), [Said::Fault(Fault::Json)]);
}

#[test]
fn a_string_that_was_cut_inside_an_emoji_is_read() {
    let body =
        br#"{"model":"m","messages":[{"role":"user","content":"\ud83d\ude00 \\ud83d \ud83d"}]}"#;
    let [Said::Request(request)] =
        &said(&vec![(Client, message("POST /v1/messages HTTP/1.1", body))], 4096)[..]
    else {
        panic!()
    };
    assert_eq!(request.turns[0].text, "😀 \\ud83d \u{fffd}");
}

#[test]
fn after_lost_bytes_the_next_request_is_read() {
    let (mut connection, mut events) = (Connection::default(), Vec::new());
    connection.read(Client, b"PUT / HTTP/1.1\r\nContent-Length: 9\r\n\r\n", &mut events);
    connection.lose(&mut events);
    connection.read(Client, b"rest", &mut events);
    connection.read(Client, b"GET / HTTP/1.1\r\n\r\n", &mut events);
    assert!(matches!(
        events[1..],
        [
            Event::End(1, Client, false),
            Event::Stray(..),
            Event::Head(2, ..),
            Event::End(2, Client, true)
        ]
    ));
}

#[test]
fn no_mutation_of_a_conversation_panics() {
    let random = &mut Rng::with_seed(6);
    let (asked, rounds) = (
        json!({ "model": "m", "messages": [], "contents": [], "input": "a" }),
        std::env::var("PORTHOLE_TEST_FULL"),
    );
    let call = json!({ "type": "content_block_start", "content_block": { "type": "tool_use", "id": "a" }, "candidates": [{ "content": { "parts": [{ "functionCall": {} }] } }] });
    let rpc = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "a" }, "result": { "tools": [{}] } });
    let mut seeds = vec![
        http1(),
        http2(),
        websocket(),
        chat_stream(),
        post("/mcp", &rpc, events_of(std::slice::from_ref(&rpc))),
    ];
    seeds.extend(
        ["/messages", "/responses", "/m:generateContent"]
            .map(|path| post(path, &asked, events_of(std::slice::from_ref(&call)))),
    );
    seeds.push(vec![(
        Client,
        message("POST / HTTP/1.1\r\nContent-Encoding: br", b"\x0b\x02\x80hello\x03"),
    )]);
    let mut heard = 0;
    for _ in 0..if rounds.is_ok_and(|it| it == "1") { 1_000_000 } else { 10_000 } {
        let mut transcript = seeds[random.usize(..seeds.len())].clone();
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..transcript.len());
            let bytes = &mut transcript[place].1;
            let at = random.usize(..bytes.len());
            match random.u8(..4) {
                0 => bytes.insert(at, random.u8(..)),
                1 => bytes.extend_from_within(at..),
                2 => bytes[at] ^= 1 << random.u8(..8),
                _ => bytes[at] = b"0\n{[\",\xff"[random.usize(..7)],
            }
        }
        heard += said(&transcript, random.usize(1..200)).len();
        mcp::Lines::default().read(&transcript[0].1);
    }
    assert!(heard > 3000, "the inputs reach the APIs: {heard}");
}
