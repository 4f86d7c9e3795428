//! What a workload read, said and asked for. `docs/content.md` describes it.

mod agent;
mod carried;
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
mod undecided;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use porthole_abi::wire::{Bytes, Channel, Event, What};
use porthole_protocols::hook::Claim;
use porthole_schema::{Rows, SessionId, Stream, Witness};

use crate::secrets::SharedSecrets;
use crate::{Error, Ingest, Notices, Pairing, Ruled};
use agent::Agent;
pub use agent::Recall;
use carried::Carried;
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
    carried: Option<Carried>,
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
            carried: None,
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
        let mut bytes = 0;
        while let Some(carried) = &mut self.parts.carried
            && let Some(notice) = carried.next(until)
        {
            let user = carried.identify(&notice);
            bytes += self.with(rows, |Parts { carried, agent, .. }, sink| {
                carried.as_mut().expect("it gave the notice").add(notice, user, agent, sink)
            });
        }
        if !self.parts.standard.is_due(until) {
            return bytes;
        }
        bytes
            + self.with(rows, |parts, sink| parts.standard.catch_up(until, &mut parts.agent, sink))
    }

    /// Adds what can be stored of the flows.
    pub fn release(&mut self, rows: &mut Rows) -> usize {
        self.with(rows, |Parts { agent, flows, carried, .. }, sink| {
            flows.release(agent, sink);
            carried.iter_mut().for_each(|it| it.release(agent, sink));
        })
    }

    pub fn hear_gateway(
        &mut self,
        session: SessionId,
        notices: Arc<Notices>,
        pairing: Arc<Mutex<Pairing>>,
    ) {
        self.parts.carried = Some(Carried::new(session, notices, pairing));
    }

    pub fn has_gateway(&self) -> bool {
        self.parts.carried.is_some()
    }

    /// One that is about no flow.
    pub fn add_ruling(&mut self, ruled: &Ruled, rows: &mut Rows) -> usize {
        let actor = Actor { ts: porthole_schema::now_ns(), witness: Witness::Host, process: None };
        self.with(rows, |_, sink| carried::add_ruling(ruled, &actor, None, sink))
    }

    pub(crate) fn unread(&self) -> impl Iterator<Item = &SocketAddr> {
        self.parts.flows.unread.iter()
    }

    /// Adds all that is still held, but of the flows that the gateway still carries.
    pub fn finish(&mut self, rows: &mut Rows) -> usize {
        let closed = self.with(rows, |parts, sink| parts.flows.close_all(&mut parts.agent, sink));
        closed
            + self.catch_up(i64::MAX, rows)
            + self.with(rows, |Parts { standard, .. }, sink| {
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
        if let (
            Some(carried),
            What::Content { channel: Channel::Net(flow) | Channel::Tls(flow), .. },
        ) = (&mut self.content.parts.carried, &event.what)
        {
            carried.note_use(*flow, actor);
        }
        match event.what {
            What::Content { bytes: Bytes(bytes), .. }
            | What::FileRead { bytes: Bytes(bytes), .. }
                if bytes.len() > PIECE_LIMIT =>
            {
                return Err(Error::Impossible("content"));
            }
            What::Connection(ref connection) => {
                flow_id = self.flow_id(connection.flow);
                let carried = self.content.parts.carried.as_mut();
                if carried.is_some_and(|it| it.claim(connection, &flow_id, actor)) {
                    return Ok(0);
                }
            }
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
