//! One HTTP exchange's bodies, and what they say.

use porthole_detect::Place;
use porthole_protocols::http::Head;
use porthole_protocols::models::Reply;
use porthole_protocols::{Exchange, Fault, MESSAGE_LIMIT, Said, Side, mcp};
use porthole_schema::tables::Io;
use porthole_schema::{Stream, text};

use super::agent::{Route, Turn};
use super::peer::{Peer, Within};
use super::scene::Scene;
use super::sink::Actor;
use super::spool::Spool;

const SPELLS_A_SECRET: &[u8] = b"[withheld: its pieces spell a secret; `messages` has them joined]";

/// An exchange that has not ended.
pub struct Open {
    number: u64,
    pub reader: Exchange,
    pub host: String,
    /// The host and the path.
    server: String,
    turn: Option<Turn>,
    pub bodies: [Spool; 2],
    pub codings: [Option<String>; 2],
    pub has_ended: [bool; 2],
    pub is_websocket: bool,
    /// Whether the gateway kept its request from the server.
    pub is_blocked: bool,
    last_message_at: i64,
    /// Whether a model's answer comes as many events.
    pub is_in_pieces: bool,
}

impl Open {
    pub fn new(number: u64, request: &Head, peer: &Peer) -> Self {
        let host = text::shorten(request.host().unwrap_or_default(), 256).into_owned();
        let path = text::from_bytes(request.path.as_deref().unwrap_or_default());
        let path = text::shorten(path.split('?').next().unwrap_or_default(), 256);
        let (turn, codings, has_ended) = Default::default();
        let bodies =
            [(); 2].map(|()| if peer.is_gateways { Spool::for_replay() } else { Spool::default() });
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
            is_blocked: false,
            last_message_at: 0,
            is_in_pieces,
        }
    }

    fn row<'a>(&self, side: Side, scene: &Scene<'a, '_>) -> Io<'a> {
        let part = if self.is_websocket {
            "message"
        } else {
            ["request_body", "response_body"][side as usize]
        };
        Io { blocked: self.is_blocked, ..scene.row(side, Some((self.number, part))) }
    }

    /// Each has a time of its own, by which its rows can be joined.
    pub fn add_message(&mut self, side: Side, actor: &Actor, bytes: &[u8]) {
        self.last_message_at = actor.ts.max(self.last_message_at + 1);
        self.bodies[side as usize]
            .push(&Actor { ts: self.last_message_at, ..actor.clone() }, bytes);
        self.bodies[side as usize].end_row();
    }

    pub fn release(&mut self, stream: Stream, side: Side, has_ended: bool, scene: &mut Scene) {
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
                is_blocked: self.is_blocked,
            };
            scene.sight(&actor, &hit, (stream, side), within);
        }
    }

    pub fn hear(&mut self, said: Said, stream: Stream, scene: &mut Scene) -> Option<Fault> {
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
            // No model got it.
            (Said::Request(_), _) if self.is_blocked => {}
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
