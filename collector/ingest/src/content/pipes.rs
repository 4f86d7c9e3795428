//! Pipes to tool servers. A call counts as its server reads it, which comes before anything that it causes.

use std::collections::BTreeMap;

use porthole_abi::wire::claim::GUEST_FOLDER;
use porthole_detect::{Place, masked};
use porthole_protocols::mcp::{Line, Lines, Message};
use porthole_schema::Stream;
use porthole_schema::tables::Io;

use super::agent::{Agent, Route};
use super::sink::{Actor, Sink};
use crate::secrets::Seen;

const HELD_LIMIT: usize = 128 << 20;
const ENDS_LIMIT: usize = 1 << 14;

#[derive(Default)]
pub struct Pipes {
    /// By process, pipe, and whether the process writes.
    ends: BTreeMap<(u64, u64, bool), Lines>,
    held: usize,
}

impl Pipes {
    pub fn moved(
        &mut self,
        actor: &Actor,
        (pipe, is_outgoing): (u64, bool),
        bytes: &[u8],
        missing: u64,
        agent: &mut Agent,
        sink: &mut Sink,
    ) {
        let program = actor.process.as_ref().and_then(|it| it.0.program.as_ref());
        let server = program.map_or("", |it| it.cmdline.as_str());
        // `porthole mcp` only passes on what its client and its server say.
        let is_own =
            actor.origin().exe.is_some_and(|it| it.strip_prefix(GUEST_FOLDER) == Some("/porthole"));
        if is_own && server.split(' ').nth(1) == Some("mcp") {
            return;
        }
        if self.held > HELD_LIMIT || self.ends.len() > ENDS_LIMIT {
            *self = Self::default();
            sink.gap(
                actor,
                "cut",
                "too many messages on pipes were unfinished, and were dropped",
                None,
            );
        }
        let lines = self.ends.entry((actor.serial(), pipe, is_outgoing)).or_default();
        self.held -= lines.bytes_held();
        let read = lines.read(bytes);
        if missing > 0 {
            lines.lose();
            lines.is_rpc.then(|| {
                sink.gap(actor, "cut", "part of a message on a pipe could not be read", None)
            });
        }
        self.held += lines.bytes_held();
        let route = Route {
            stream: Stream::Pipe,
            server,
            server_process: actor.serial(),
            ..Route::default()
        };
        for Line { bytes, messages } in read {
            if is_outgoing && !matches!(messages.as_deref(), Ok([Message::Claim(_)])) {
                store(actor, &bytes, sink);
            }
            match messages {
                Err(fault) if is_outgoing => sink.gap(actor, "cut", &fault.to_string(), None),
                Err(_) => {}
                Ok(messages) => {
                    let of_server = messages
                        .into_iter()
                        .filter(|it| matches!(it, Message::Call(_)) != is_outgoing);
                    of_server.for_each(|message| agent.mcp(message, actor, &route, sink));
                }
            }
        }
    }

    pub fn process_ended(&mut self, serial: u64) {
        let ended =
            self.ends.extract_if((serial, 0, false)..=(serial, u64::MAX, true), |_, _| true);
        self.held -= ended.map(|(_, lines)| lines.bytes_held()).sum::<usize>();
    }
}

fn store(actor: &Actor, line: &[u8], sink: &mut Sink) {
    let hits = sink.secrets.vault.find(line, Place::Text);
    let row = Io { direction: "out", bytes: line.len() as i64, ..Io::default() };
    sink.io(actor, Stream::Pipe, Some(&masked(line, &hits)), row);
    hits.iter().for_each(|hit| {
        sink.sight(actor, hit, Seen { action: "present", place: "pipe", ..Seen::default() }, None)
    });
}
