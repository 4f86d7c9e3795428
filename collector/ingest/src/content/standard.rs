//! The standard streams, which the host itself passes on.

use std::collections::VecDeque;

use porthole_protocols::mcp::{Lines, Message};
use porthole_schema::tables::Io;
use porthole_schema::{Stream, Witness};

use super::agent::{Agent, Route};
use super::sink::{Actor, Sink, direction};
use super::spool::Spool;
use crate::secrets::Seen;

const WAITING_LIMIT: usize = 16 << 20;
/// Each with whether it is the workload's output.
const LANES: [(Stream, bool); 5] = [
    (Stream::Stdin, false),
    (Stream::Stdout, true),
    (Stream::Stderr, true),
    (Stream::Tty, false),
    (Stream::Tty, true),
];

pub struct Standard {
    /// Output overtakes the events that say which file it came from, so it waits for them.
    waiting: VecDeque<(i64, usize, Vec<u8>)>,
    waiting_bytes: usize,
    lanes: [(Spool, Lines); LANES.len()],
}

impl Default for Standard {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            lanes: LANES.map(|_| (Spool::endless(), Lines::default())),
        }
    }
}

impl Standard {
    pub fn push(&mut self, ts: i64, stream: Stream, is_outgoing: bool, bytes: Vec<u8>) {
        if let Some(lane) = LANES.iter().position(|lane| *lane == (stream, is_outgoing)) {
            self.waiting_bytes += bytes.len() + size_of::<(i64, usize, Vec<u8>)>();
            self.waiting.insert(self.waiting.partition_point(|it| it.0 <= ts), (ts, lane, bytes));
        }
    }

    pub fn is_due(&self, until: i64) -> bool {
        self.waiting
            .front()
            .is_some_and(|first| first.0 <= until || self.waiting_bytes > WAITING_LIMIT)
    }

    /// Records what came by `until`.
    pub fn catch_up(&mut self, until: i64, agent: &mut Agent, sink: &mut Sink) {
        while self.is_due(until)
            && let Some((ts, lane, bytes)) = self.waiting.pop_front()
        {
            self.waiting_bytes -= bytes.len() + size_of::<(i64, usize, Vec<u8>)>();
            let (actor, (spool, lines)) =
                (Actor { ts, witness: Witness::Host, process: None }, &mut self.lanes[lane]);
            spool.push(&actor, &bytes);
            // The command itself may be a tool server.
            let route = Route {
                stream: LANES[lane].0,
                server: "the session's command",
                ..Route::default()
            };
            let read = if matches!(route.stream, Stream::Stdin | Stream::Stdout) {
                lines.read(&bytes)
            } else {
                Vec::new()
            };
            for message in read.into_iter().flat_map(|line| line.messages.unwrap_or_default()) {
                if matches!(message, Message::Call(_)) != LANES[lane].1
                    && !matches!(message, Message::Claim(_))
                {
                    agent.mcp(message, &actor, &route, sink);
                }
            }
        }
        self.release(false, sink);
    }

    pub fn release(&mut self, has_ended: bool, sink: &mut Sink) {
        for ((stream, is_outgoing), (spool, _)) in LANES.into_iter().zip(&mut self.lanes) {
            let (action, peer) =
                if is_outgoing { ("sent", Some(stream.name())) } else { ("read", None) };
            for (actor, hit) in spool.release(
                has_ended,
                stream,
                &Io { direction: direction(is_outgoing), ..Io::default() },
                sink,
            ) {
                sink.sight(
                    &actor,
                    &hit,
                    Seen { action, place: stream.name(), peer, ..Seen::default() },
                    None,
                );
            }
        }
    }
}
