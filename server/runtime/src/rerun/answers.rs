//! The answers that a session got, to give them again.

use std::collections::BTreeMap;

use porthole_gateway::{BROKE_OFF, Exchange, Recording};
use porthole_replay::Recorded;
use porthole_schema::text;
use serde::Deserialize;

use super::MARKER;
use crate::Error;

/// Of the flows that the host saw, and so that left the guest.
const ROWS: &str = "select io.seq, cast(io.ts as bigint) as ts, flow_id, exchange, stream, direction, part, method, host, path, status, text, bytes
    from io where exchange is not null and flow_id in (select flow_id from connections where witness = 'host') order by io.seq";

#[derive(Deserialize)]
struct Row {
    seq: i64,
    ts: i64,
    flow_id: String,
    exchange: i64,
    stream: String,
    direction: String,
    part: String,
    method: Option<String>,
    host: Option<String>,
    path: Option<String>,
    status: Option<u16>,
    text: Option<String>,
    bytes: usize,
}

/// A row of `rulings` that tells of an unfinished answer.
#[derive(Deserialize)]
struct Break {
    seq: i64,
    flow_id: String,
    url: String,
}

/// `None` unless all are stored whole.
fn joined<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<Vec<u8>> {
    let piece = |row: &Row| {
        let text = row.text.as_deref()?;
        Some(text::to_bytes(text)).filter(|it| it.len() == row.bytes || text.contains(MARKER))
    };
    Some(rows.map(piece).collect::<Option<Vec<_>>>()?.concat())
}

/// As the gateway spells it.
fn url(request: &Row) -> Option<String> {
    let (scheme, implied) =
        if request.stream == "tls" { ("https", ":443") } else { ("http", ":80") };
    let host = request.host.as_ref()?.to_ascii_lowercase().replace("10.0.2.2:", "127.0.0.1:");
    Some(format!(
        "{scheme}://{}{}",
        host.strip_suffix(implied).unwrap_or(&host),
        request.path.as_ref()?
    ))
}

fn exchange(rows: &[Row]) -> Option<Exchange> {
    let of = |part: &'static str| rows.iter().filter(move |it| it.part == part);
    let (request, response) =
        (of("request").find(|it| it.direction == "out")?, of("response").next_back()?);
    let mut pieces = Vec::from_iter(of("message"));
    pieces.sort_by_key(|it| it.ts);
    let message =
        |rows: &[&Row]| Some((rows[0].direction == "out", joined(rows.iter().copied())?.into()));
    let messages: Option<Vec<_>> = pieces.chunk_by(|a, b| a.ts == b.ts).map(message).collect();
    let is_kept = response.text.is_some() && messages.is_some();
    Some(Exchange {
        seq: request.seq,
        method: request.method.clone()?,
        url: url(request)?,
        request_head: request.text.clone().unwrap_or_default(),
        request_body: joined(of("request_body")).unwrap_or_default(),
        status: response.status?,
        response_head: response.text.clone().unwrap_or_default(),
        response_body: joined(of("response_body")).filter(|_| is_kept).map(Into::into),
        messages: messages.unwrap_or_default(),
        broke_off: false,
        is_replaced: false,
    })
}

/// Each of `replaced` is a URL or a row's number, and a body.
pub fn recording(session: &Recorded, replaced: &[(String, Vec<u8>)]) -> Result<Recording, Error> {
    let mut by_exchange = BTreeMap::<_, Vec<Row>>::new();
    for row in session.engine.rows::<Row>(ROWS)? {
        by_exchange.entry((row.flow_id.clone(), row.exchange)).or_default().push(row);
    }
    let mut by_flow = BTreeMap::<_, Vec<Exchange>>::new();
    for ((flow_id, _), rows) in by_exchange {
        by_flow.entry(flow_id).or_default().extend(exchange(&rows));
    }
    let breaks = format!(
        "select seq, flow_id, url from rulings where subject = 'request' and starts_with(reason, '{BROKE_OFF}')"
    );
    for Break { seq, flow_id, url } in session.engine.rows(&breaks)? {
        let earlier = by_flow.get_mut(&flow_id).into_iter().flatten().filter(|it| it.seq < seq);
        let own = earlier.filter(|it| it.url.split('?').next() == Some(&url)).last();
        own.into_iter().for_each(|it| it.broke_off = true);
    }
    let mut all = Vec::from_iter(by_flow.into_values().flatten());
    all.sort_by_key(|it| it.seq);
    for (name, body) in replaced {
        let is_named = |it: &&mut Exchange| {
            [&it.seq.to_string(), &it.url].contains(&name) || it.url.strip_suffix('/') == Some(name)
        };
        let named = Vec::from_iter(all.iter_mut().filter(is_named));
        let why = match &named[..] {
            [] => Some("no request that was answered has that URL or row; `select seq, method, host, path from http` lists them".to_owned()),
            [_, _, ..] if named.iter().any(|it| it.method != "GET") => {
                let rows = Vec::from_iter(named.iter().take(20).map(|it| it.seq.to_string()));
                Some(format!("several requests went there; name the row of one: {}", rows.join(", ")))
            }
            _ => None,
        };
        why.map_or(Ok(()), |why| {
            Err(Error::Request(format!("cannot replace the answer to {name}: {why}")))
        })?;
        for exchange in named {
            (exchange.status, exchange.response_body) = (200, Some(body.clone().into()));
            (exchange.is_replaced, exchange.broke_off) = (true, false);
        }
    }
    Ok(Recording::new(all))
}
