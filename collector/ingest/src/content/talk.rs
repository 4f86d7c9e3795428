//! What is said on a flow, in the clear or inside its TLS.

use std::collections::{BTreeMap, HashSet};

use porthole_detect::{Hit, Place, masked};
use porthole_protocols::http::{Connection, Event, Head};
use porthole_protocols::models::Reply;
use porthole_protocols::{Exchange, Fault, MESSAGE_LIMIT, Said, Side, mcp};
use porthole_schema::tables::Io;
use porthole_schema::{Stream, text};

use super::agent::{Agent, Route, Turn};
use super::peer::{Peer, Within};
use super::sink::{Actor, Sink, direction};
use super::spool::Spool;

const SIDES: [Side; 2] = [Side::Client, Side::Server];
const EXCHANGES_LIMIT: usize = 2048;
const SPELLS_A_SECRET: &[u8] = b"[withheld: its pieces spell a secret; `messages` has them joined]";

pub struct Talk {
    stream: Stream,
    http: Connection,
    /// These are by [`Side`].
    raw: [Spool; 2],
    stray: [Spool; 2],
    exchanges: BTreeMap<u64, Open>,
    faults: HashSet<Fault>,
    has_missed: bool,
}

/// An exchange that has not ended.
struct Open {
    number: u64,
    reader: Exchange,
    host: String,
    /// The host and the path.
    server: String,
    turn: Option<Turn>,
    bodies: [Spool; 2],
    codings: [Option<String>; 2],
    has_ended: [bool; 2],
    is_websocket: bool,
    /// Whether a model's answer comes as many events.
    is_in_pieces: bool,
}

/// All that an event needs around it.
pub struct Scene<'a, 's> {
    pub actor: &'a Actor,
    pub peer: &'a Peer,
    pub agent: &'a mut Agent,
    pub sink: &'a mut Sink<'s>,
}

impl<'a> Scene<'a, '_> {
    fn is_outgoing(&self, side: Side) -> bool {
        (side == Side::Client) == self.peer.is_client
    }

    fn row(&self, side: Side, exchange: Option<(u64, &'static str)>) -> Io<'a> {
        Io {
            direction: direction(self.is_outgoing(side)),
            flow_id: Some(&self.peer.flow_id),
            exchange: exchange.filter(|_| !self.peer.is_mirror).map(|it| it.0 as i64),
            part: exchange.map(|it| it.1),
            ..Io::default()
        }
    }

    fn sight(&mut self, actor: &Actor, hit: &Hit, (stream, side): (Stream, Side), within: Within) {
        self.peer.sight(actor, hit, (stream, self.is_outgoing(side)), within, self.sink);
    }
}

impl Talk {
    pub fn new(stream: Stream) -> Self {
        let (http, raw, exchanges, faults, has_missed) = Default::default();
        Self {
            stream,
            http,
            raw,
            stray: SIDES.map(|_| Spool::withheld()),
            exchanges,
            faults,
            has_missed,
        }
    }

    pub fn moved(&mut self, is_outgoing: bool, bytes: &[u8], missing: u64, scene: &mut Scene) {
        let (side, mut events) = (
            if is_outgoing == scene.peer.is_client { Side::Client } else { Side::Server },
            Vec::new(),
        );
        match scene.peer.has_datagrams {
            true => self.raw[side as usize].push(scene.actor, bytes),
            false => self.http.read(side, bytes, &mut events),
        }
        if missing > 0 {
            self.http.lose(&mut events);
            // The gap below says it already.
            self.faults.insert(Fault::CutShort);
            let reason = "some bytes were not read: they were spliced, went through io_uring, or were too many at once";
            let is_first = !std::mem::replace(&mut self.has_missed, true);
            is_first.then(|| scene.sink.gap(scene.actor, "cut", reason, Some(&scene.peer.flow_id)));
            scene.sink.io(
                scene.actor,
                self.stream,
                None,
                Io { bytes: missing.min(i64::MAX as u64) as i64, ..scene.row(side, None) },
            );
        }
        events.into_iter().for_each(|event| self.take(event, scene));
    }

    pub fn close(mut self, scene: &mut Scene) {
        let mut events = Vec::new();
        self.http.close(&mut events);
        events.into_iter().for_each(|event| self.take(event, scene));
        self.release(true, scene);
    }

    pub fn release(&mut self, has_ended: bool, scene: &mut Scene) {
        for (side, spool) in
            SIDES.into_iter().zip(&mut self.raw).chain(SIDES.into_iter().zip(&mut self.stray))
        {
            for (actor, hit) in
                spool.release(has_ended, self.stream, &scene.row(side, None), scene.sink)
            {
                scene.sight(&actor, &hit, (self.stream, side), Within::default());
            }
        }
        for open in self.exchanges.values_mut() {
            SIDES.into_iter().for_each(|side| open.release(self.stream, side, has_ended, scene));
        }
    }

    pub fn bytes_held(&self) -> usize {
        let of_open = |it: &Open| {
            1024 + it.reader.bytes_held() + it.bodies.iter().map(Spool::bytes_held).sum::<usize>()
        };
        let spools = self.raw.iter().chain(&self.stray).map(Spool::bytes_held);
        self.http.bytes_held() + spools.chain(self.exchanges.values().map(of_open)).sum::<usize>()
    }

    fn take(&mut self, event: Event, scene: &mut Scene) {
        let (number, mut said) = match event {
            Event::Raw(side, bytes) => return self.raw[side as usize].push(scene.actor, &bytes),
            Event::Stray(side, bytes) => {
                return self.stray[side as usize].push(scene.actor, &bytes);
            }
            Event::Fault(fault) => return self.fault(fault, scene),
            Event::Head(number, side, head) => return self.head(number, side, &head, scene),
            Event::Body(number, ..) | Event::Message(number, ..) | Event::End(number, ..) => {
                (number, Vec::new())
            }
        };
        let Some(open) = self.exchanges.get_mut(&number) else { return };
        let side = match event {
            Event::Body(_, side, bytes) => {
                open.bodies[side as usize].push(scene.actor, &bytes);
                open.reader.body(side, &bytes, &mut said);
                None
            }
            Event::Message(_, side, bytes) => {
                open.bodies[side as usize].push(scene.actor, &bytes);
                open.bodies[side as usize].end_row();
                open.reader.message(side, &bytes, &mut said);
                None
            }
            Event::End(_, side, is_whole) => {
                open.has_ended[side as usize] = true;
                open.reader.end(side, is_whole, &mut said);
                Some(side)
            }
            _ => None,
        };
        let faults =
            Vec::from_iter(said.into_iter().filter_map(|said| open.hear(said, self.stream, scene)));
        side.into_iter().for_each(|side| open.release(self.stream, side, true, scene));
        if open.has_ended == [true; 2] {
            self.exchanges.remove(&number);
        }
        faults.into_iter().for_each(|fault| self.fault(fault, scene));
    }

    fn fault(&mut self, fault: Fault, scene: &mut Scene) {
        if self.faults.insert(fault) {
            scene.sink.gap(scene.actor, "cut", &fault.to_string(), Some(&scene.peer.flow_id));
        }
    }

    fn head(&mut self, number: u64, side: Side, head: &Head, scene: &mut Scene) {
        // Those that a reset ended before their responses began.
        while self.exchanges.len() >= EXCHANGES_LIMIT
            && let Some((_, mut oldest)) = self.exchanges.pop_first()
        {
            SIDES.into_iter().for_each(|side| oldest.release(self.stream, side, true, scene));
        }
        let open = self.exchanges.entry(number).or_insert_with(|| Open::new(number, head));
        open.codings[side as usize] =
            head.field("content-encoding").map(|it| text::shorten(it, 16).into_owned());
        if side == Side::Server {
            open.reader.answer(head);
            open.is_websocket = head.status == Some(101);
            open.is_in_pieces |= open.is_websocket || head.says("content-type", "event-stream");
        }
        let (hits, path) = (
            scene.sink.secrets.vault.find(&head.text, Place::Text),
            head.path.as_deref().map(text::from_bytes),
        );
        let row = Io {
            bytes: head.text.len() as i64,
            method: head.method.as_deref(),
            host: head.host(),
            path: path.as_deref(),
            status: head.status.map(i64::from),
            ..scene.row(side, Some((number, ["request", "response"][side as usize])))
        };
        scene.sink.io(scene.actor, self.stream, Some(&masked(&head.text, &hits)), row);
        for hit in &hits {
            let line = head.text[..hit.range.start]
                .rsplit(|&byte| byte == b'\n')
                .next()
                .unwrap_or_default();
            let header = line
                .iter()
                .position(|&byte| byte == b':')
                .map(|end| String::from_utf8_lossy(&line[..end]).to_ascii_lowercase());
            scene.sight(
                scene.actor,
                hit,
                (self.stream, side),
                Within { host: Some(&open.host), header, wrapping: None },
            );
        }
    }
}

impl Open {
    fn new(number: u64, request: &Head) -> Self {
        let host = text::shorten(request.host().unwrap_or_default(), 256).into_owned();
        let path = text::from_bytes(request.path.as_deref().unwrap_or_default());
        let path = text::shorten(path.split('?').next().unwrap_or_default(), 256);
        let (turn, bodies, codings, has_ended) = Default::default();
        let (server, is_in_pieces) = (format!("{host}{path}"), path.contains("stream"));
        Self {
            number,
            reader: Exchange::new(request),
            host,
            server,
            turn,
            bodies,
            codings,
            has_ended,
            is_websocket: false,
            is_in_pieces,
        }
    }

    fn row<'a>(&self, side: Side, scene: &Scene<'a, '_>) -> Io<'a> {
        let part = if self.is_websocket {
            "message"
        } else {
            ["request_body", "response_body"][side as usize]
        };
        scene.row(side, Some((self.number, part)))
    }

    fn release(&mut self, stream: Stream, side: Side, has_ended: bool, scene: &mut Scene) {
        let (row, spool) = (self.row(side, scene), &mut self.bodies[side as usize]);
        // Only the whole of a model's answer shows whether its pieces spell a secret.
        if side == Side::Server
            && self.reader.awaits_reply()
            && !has_ended
            && spool.bytes_held() < MESSAGE_LIMIT
        {
            return;
        }
        for (actor, hit) in spool.release(has_ended, stream, &row, scene.sink) {
            let within = Within {
                host: Some(&self.host),
                header: None,
                wrapping: self.codings[side as usize].as_deref(),
            };
            scene.sight(&actor, &hit, (stream, side), within);
        }
    }

    fn hear(&mut self, said: Said, stream: Stream, scene: &mut Scene) -> Option<Fault> {
        let Scene { actor, peer, .. } = *scene;
        let route = Route {
            stream,
            flow_id: Some(&peer.flow_id),
            server: &self.server,
            server_process: if peer.is_client { 0 } else { actor.serial() },
            exchange: Some((peer.flow, self.number)),
        };
        match (said, &self.turn) {
            (Said::Fault(fault), _) => return Some(fault),
            (Said::Reply(reply), turn) => {
                turn.iter()
                    .for_each(|turn| scene.agent.reply(turn, &reply, actor, &route, scene.sink));
                self.withhold_if_secret(&reply, stream, scene);
            }
            _ if peer.is_mirror => {}
            (Said::Request(request), _) => {
                self.turn = Some(scene.agent.request(request, actor, &route, scene.sink))
            }
            (Said::Call(call), Some(turn)) => {
                scene.agent.call(turn, call, actor, &route, scene.sink)
            }
            (Said::Mcp(_, mcp::Message::Claim(_)), _) => {}
            (Said::Mcp(side, message), _)
                if matches!(message, mcp::Message::Call(_)) == (side == Side::Client) =>
            {
                scene.agent.mcp(message, actor, &route, scene.sink)
            }
            _ => {}
        }
        None
    }

    fn withhold_if_secret(&mut self, reply: &Reply, stream: Stream, scene: &mut Scene) {
        let texts = [&reply.text, &reply.reasoning]
            .into_iter()
            .chain(reply.calls.iter().map(|call| &call.arguments));
        let hits = Vec::from_iter(
            texts
                .filter(|_| self.is_in_pieces)
                .flat_map(|it| scene.sink.secrets.vault.find(it.as_bytes(), Place::Text)),
        );
        if !hits.is_empty() {
            let bytes = std::mem::take(&mut self.bodies[Side::Server as usize]).bytes_held() as i64;
            scene.sink.io(
                scene.actor,
                stream,
                Some(SPELLS_A_SECRET),
                Io { bytes, ..self.row(Side::Server, scene) },
            );
            hits.iter().for_each(|hit| {
                scene.sight(scene.actor, hit, (stream, Side::Server), Within::default())
            });
        }
    }
}
