//! A datagram that asks for a name, or answers.

use std::ops::Range;

use porthole_detect::{Place, masked};
use porthole_schema::Stream;
use porthole_schema::tables::Io;

use super::peer::{Peer, Within};
use super::sink::{Actor, Sink, direction};

const HEADER: usize = 12;
const NAMES_LIMIT: usize = 4096;

/// The message with dots between the labels of its one question, and where that name is.
fn dotted(message: &[u8]) -> Option<(Vec<u8>, Range<usize>)> {
    let (mut dotted, mut at) =
        (message.get(4..6).filter(|it| *it == [0, 1]).map(|_| message.to_vec())?, HEADER);
    while let length @ 1.. = *message.get(at).filter(|&&length| length < 64)? {
        dotted[at] = if at == HEADER { b' ' } else { b'.' };
        at += 1 + usize::from(length);
    }
    (at > HEADER && message.len() >= at + 5).then_some((dotted, HEADER + 1..at))
}

/// Says whether it was one, and so has been dealt with.
pub fn lookup(
    actor: &Actor,
    peer: &Peer,
    is_outgoing: bool,
    message: &[u8],
    sink: &mut Sink,
) -> bool {
    let Some((dotted, name)) = dotted(message) else { return false };
    let mut hits = sink.secrets.vault.find(&dotted, Place::Text);
    let row = Io {
        direction: direction(is_outgoing),
        flow_id: Some(&peer.flow_id),
        bytes: message.len() as i64,
        ..Io::default()
    };
    sink.io(actor, Stream::Net, Some(&masked(message, &hits)), row);
    for hit in &hits {
        let wrapping =
            (name.contains(&hit.range.start) && !hit.encoding.ends_with("dns")).then_some("dns");
        peer.sight(
            actor,
            hit,
            (Stream::Net, is_outgoing),
            Within { wrapping, ..Within::default() },
            sink,
        );
    }
    let registered = dotted[name.clone()]
        .iter()
        .enumerate()
        .rev()
        .filter(|it| *it.1 == b'.')
        .nth(1)
        .map_or(0, |it| it.0);
    hits.retain(|hit| (name.start..name.start + registered).contains(&hit.range.start));
    hits.iter_mut().for_each(|hit| {
        hit.range = hit.range.start - name.start..(hit.range.end - name.start).min(registered)
    });
    if !hits.is_empty() {
        if sink.secrets.names.len() == NAMES_LIMIT {
            sink.secrets.names.clear();
        }
        let lower = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes)
                .to_ascii_lowercase()
                .replace('+', r"\043")
                .replace('/', r"\047")
                .replace('=', r"\061")
        };
        sink.secrets
            .names
            .insert(lower(&dotted[name.clone()]), lower(&masked(&dotted[name], &hits)));
    }
    true
}
