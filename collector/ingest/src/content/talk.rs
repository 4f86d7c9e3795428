//! What is said on a flow, in the clear or inside its TLS.

use std::collections::{BTreeMap, HashSet};

use porthole_detect::{Place, masked};
use porthole_protocols::http::{Connection, Event, Head};
use porthole_protocols::{Fault, Side};
use porthole_schema::tables::Io;
use porthole_schema::{Stream, text};

use super::exchange::Open;
use super::peer::Within;
use super::scene::Scene;
use super::spool::Spool;
use super::undecided::{Decided, Undecided};

const SIDES: [Side; 2] = [Side::Client, Side::Server];
const EXCHANGES_LIMIT: usize = 2048;

pub struct Talk {
    stream: Stream,
    http: Connection,
    /// These are by [`Side`].
    raw: [Spool; 2],
    stray: [Spool; 2],
    exchanges: BTreeMap<u64, Open>,
    undecided: Undecided,
    faults: HashSet<Fault>,
    has_missed: bool,
}

impl Talk {
    pub fn new(stream: Stream) -> Self {
        let (http, raw, exchanges, undecided, faults, has_missed) = Default::default();
        Self {
            stream,
            http,
            raw,
            stray: SIDES.map(|_| Spool::withheld()),
            exchanges,
            undecided,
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
        for event in events {
            if scene.peer.may_block {
                let decided = self.undecided.take(scene.actor, event);
                self.take_decided(decided, scene);
            } else {
                self.take(event, scene);
            }
        }
    }

    /// Says whether any request still waits for the gateway's answer.
    pub fn keeps_waiting(&mut self, now: i64, scene: &mut Scene) -> bool {
        let overdue = self.undecided.overdue(now);
        self.take_decided(overdue, scene);
        self.undecided.bytes > 0
    }

    fn take_decided(&mut self, all: Vec<Decided>, Scene { peer, agent, sink, .. }: &mut Scene) {
        for (actor, event, is_blocked) in all {
            if let (true, Event::Head(number, _, head)) = (is_blocked, &event) {
                let open = self.exchanges.entry(*number);
                open.or_insert_with(|| Open::new(*number, head, peer)).is_blocked = true;
            }
            self.take(event, &mut Scene { actor: &actor, peer, agent, sink });
        }
    }

    pub fn close(mut self, scene: &mut Scene) {
        self.keeps_waiting(i64::MAX, scene);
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
        self.http.bytes_held()
            + self.undecided.bytes
            + spools.chain(self.exchanges.values().map(of_open)).sum::<usize>()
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
                open.add_message(side, scene.actor, &bytes);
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
        let open =
            self.exchanges.entry(number).or_insert_with(|| Open::new(number, head, scene.peer));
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
            blocked: open.is_blocked,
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
                Within {
                    host: Some(&open.host),
                    header,
                    wrapping: None,
                    is_blocked: open.is_blocked,
                },
            );
        }
    }
}
