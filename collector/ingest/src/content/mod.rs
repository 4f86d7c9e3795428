//! What a workload read, said and asked for. `docs/content.md` describes it.

mod agent;
mod datagram;
mod exchange;
mod flows;
mod inputs;
mod peer;
mod pipes;
mod scene;
mod sink;
mod spool;
mod standard;
mod talk;

use porthole_abi::wire::{Bytes, Channel, Event, What};
use porthole_protocols::hook::Claim;
use porthole_schema::{Rows, SessionId, Stream, Witness};

use crate::secrets::SharedSecrets;
use crate::{Error, Ingest};
use agent::Agent;
pub use agent::Recall;
use flows::Flows;
use inputs::Inputs;
use pipes::Pipes;
pub(crate) use sink::Actor;
pub use sink::Allowance;
use sink::Sink;
use standard::Standard;

/// Above the most that a sensor sends at once.
const PIECE_LIMIT: usize = 2 << 20;

pub struct Content {
    secrets: SharedSecrets,
    allowance: Allowance,
    parts: Parts,
}

struct Parts {
    agent: Agent,
    flows: Flows,
    pipes: Pipes,
    inputs: Inputs,
    standard: Standard,
}

impl Content {
    /// `protected` has files and folders, as the workload names them.
    pub fn new(
        session: SessionId,
        secrets: SharedSecrets,
        allowance: Allowance,
        protected: Vec<Vec<u8>>,
        recall: Recall,
    ) -> Self {
        let (flows, pipes, standard) = Default::default();
        let parts = Parts {
            agent: Agent::new(session, recall),
            flows,
            pipes,
            inputs: Inputs::new(protected),
            standard,
        };
        Self { secrets, allowance, parts }
    }

    pub(crate) fn causes(&mut self) -> &mut crate::causes::Causes {
        &mut self.parts.agent.causes
    }

    /// Gives about how many bytes the rows take.
    fn with(&mut self, rows: &mut Rows, work: impl FnOnce(&mut Parts, &mut Sink)) -> usize {
        let mut sink = Sink {
            rows,
            secrets: &mut self.secrets.lock(),
            allowance: &mut self.allowance,
            bytes: 0,
        };
        work(&mut self.parts, &mut sink);
        sink.bytes
    }

    /// Takes bytes of a standard stream. They wait for the events that came before them.
    pub fn pass(&mut self, ts: i64, stream: Stream, is_outgoing: bool, bytes: Vec<u8>) {
        if self.allowance.reads(stream) {
            self.parts.standard.push(ts, stream, is_outgoing, bytes);
        }
    }

    /// Says that every event up to a time has been added.
    pub fn catch_up(&mut self, until: i64, rows: &mut Rows) -> usize {
        if !self.parts.standard.is_due(until) {
            return 0;
        }
        self.with(rows, |parts, sink| parts.standard.catch_up(until, &mut parts.agent, sink))
    }

    pub(crate) fn release(&mut self, rows: &mut Rows) -> usize {
        self.with(rows, |parts, sink| parts.flows.release(&mut parts.agent, sink))
    }

    /// Adds all that is still held.
    pub fn finish(&mut self, rows: &mut Rows) -> usize {
        self.with(rows, |Parts { agent, flows, standard, .. }, sink| {
            flows.close_all(agent, sink);
            standard.catch_up(i64::MAX, agent, sink);
            standard.release(true, sink);
        })
    }

    pub fn span(&mut self, span: &porthole_protocols::genai::Span, rows: &mut Rows) {
        self.with(rows, |parts, sink| parts.agent.span(span, sink));
    }

    /// One that came from outside any sandbox.
    pub fn claim(&mut self, ts: i64, claim: &Claim, rows: &mut Rows) {
        self.with(rows, |parts, sink| {
            parts.agent.claim(claim, &Actor { ts, witness: Witness::Agent, process: None }, sink)
        });
    }
}

impl Ingest {
    /// Comes after the event's own rows.
    pub(crate) fn add_content(
        &mut self,
        event: &Event,
        actor: &Actor,
        rows: &mut Rows,
    ) -> Result<usize, Error> {
        let mut flow_id = String::new();
        match event.what {
            What::Content { bytes: Bytes(bytes), .. }
            | What::FileRead { bytes: Bytes(bytes), .. }
                if bytes.len() > PIECE_LIMIT =>
            {
                return Err(Error::Impossible("content"));
            }
            What::Connection(ref connection) => flow_id = self.flow_id(connection.flow),
            What::Content {
                channel: Channel::Net(flow) | Channel::Tls(flow),
                outgoing: true,
                ..
            } => {
                if let (Some(pairing), Some(peer)) =
                    (&self.pairing, self.content.parts.flows.peer(flow))
                    && let Some(ip) = peer.ip.filter(|ip| {
                        !ip.is_loopback() && peer.names.as_ref().is_none_or(Vec::is_empty)
                    })
                {
                    peer.names = Some(pairing.lock().expect("no holder panics").names_of(ip));
                }
            }
            What::Syscall { .. }
            | What::Counted { .. }
            | What::Started { .. }
            | What::Traffic { closed: false, .. } => return Ok(0),
            _ => {}
        }
        Ok(self.content.with(rows, |Parts { agent, flows, pipes, inputs, .. }, sink| {
            match event.what {
                What::Content { channel, outgoing, bytes: Bytes(bytes), missing } => {
                    match channel {
                        Channel::Net(flow) => flows.moved(
                            actor,
                            (flow, Stream::Net, outgoing),
                            bytes,
                            missing,
                            agent,
                            sink,
                        ),
                        Channel::Tls(flow) => flows.moved(
                            actor,
                            (flow, Stream::Tls, outgoing),
                            bytes,
                            missing,
                            agent,
                            sink,
                        ),
                        Channel::Pipe(pipe) => {
                            pipes.moved(actor, (pipe, outgoing), bytes, missing, agent, sink)
                        }
                        Channel::Environment => inputs.environment(actor, bytes, missing, sink),
                    }
                }
                What::Connection(ref connection) => {
                    flows.begin(actor, connection, flow_id, agent, sink)
                }
                What::Encrypted { flow } => flows.encrypted(actor, flow),
                What::Traffic { flow, .. } => flows.close(flow, agent, sink),
                What::Exec(ref exec) if exec.errno == 0 => inputs.executed(actor, sink),
                What::Running { .. } => inputs.executed(actor, sink),
                What::File(ref file) => inputs::file_operation(actor, file, sink),
                What::FileRead { path, bytes, size } => {
                    inputs.file_read(actor, path.0, bytes.0, size, sink)
                }
                What::Ended { .. } => pipes.process_ended(event.process),
                _ => {}
            }
        }))
    }
}
