//! The flows that the gateway carries. Their content is the host's account, and the guest's says only who used them.
//!
//! A notice waits for the guest's events that came before it, so that a call stands before what it caused.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use porthole_abi::recent::Recent;
use porthole_abi::wire::{Connection, Protocol};
use porthole_schema::tables::Ruling;
use porthole_schema::{SessionId, Stream, Witness, now_ns, text};

use super::agent::Agent;
use super::flows::Flows;
use super::peer::Peer;
use super::sink::{Actor, Sink};
use crate::Pairing;
use crate::notices::{News, Notice, Notices, Ruled};

/// However far behind the guest claims to be.
const PATIENCE_NS: i64 = 10_000_000_000;
/// How far the guest's clock may make its report of a flow seem to lag.
const SLACK_NS: i64 = 500_000_000;
const REMEMBERED: usize = 1 << 15;
const WORDS_LIMIT: usize = 2000;

pub struct Carried {
    session: SessionId,
    notices: Arc<Notices>,
    pairing: Arc<Mutex<Pairing>>,
    flows: Flows,
    /// The host's number for each of the guest's.
    numbers: Recent<u64, u64>,
    /// What the guest has said of each: its id, and who last used it.
    claims: Recent<u64, (String, Actor)>,
    /// Those that have had no bytes yet.
    unused: HashMap<u64, Peer>,
}

impl Carried {
    pub fn new(session: SessionId, notices: Arc<Notices>, pairing: Arc<Mutex<Pairing>>) -> Self {
        let (numbers, claims) = (Recent::new(REMEMBERED), Recent::new(REMEMBERED));
        Self {
            session,
            notices,
            pairing,
            flows: Flows::default(),
            numbers,
            claims,
            unused: HashMap::new(),
        }
    }

    /// Says whether the guest's connection is one of these.
    pub fn claim(&mut self, connection: &Connection, flow_id: &str, actor: &Actor) -> bool {
        let Connection { flow, local, remote, protocol, .. } = *connection;
        let ends = local.port.zip(remote.ip.zip(remote.port)).filter(|_| protocol == Protocol::Tcp);
        let claimed = ends.and_then(|(own, (ip, port))| {
            self.notices.claim(own as u16, (ip.to_canonical(), port as u16).into())
        });
        if let Some(number) = claimed {
            self.numbers.insert(flow, number);
            self.claims.insert(number, (flow_id.to_owned(), actor.clone()));
        }
        self.numbers.get(&flow).is_some()
    }

    pub fn note_use(&mut self, flow: u64, actor: &Actor) {
        if let Some((_, user)) = self.numbers.get(&flow).and_then(|it| self.claims.get_mut(it)) {
            *user = actor.clone();
        }
    }

    /// Every event of the guest's up to `until` has been added.
    pub fn next(&mut self, until: i64) -> Option<Notice> {
        self.notices.take_if(|Notice { ts, flow, .. }| {
            let slack = if self.claims.get(flow).is_some() { 0 } else { SLACK_NS };
            ts + slack <= until || ts + PATIENCE_NS < now_ns()
        })
    }

    pub fn release(&mut self, agent: &mut Agent, sink: &mut Sink) {
        self.flows.release_as_of(self.notices.taken_until(), agent, sink);
    }

    /// Who had the flow, and its id. Call it with no secrets locked.
    pub fn identify(&mut self, Notice { ts, flow, .. }: &Notice) -> (Actor, String) {
        let (flow_id, process) = match self.claims.get(flow) {
            Some((flow_id, user)) => (flow_id.clone(), user.process.clone()),
            None => (
                self.session
                    .flow(self.pairing.lock().expect("no holder panics").key_of_hosts(*flow)),
                None,
            ),
        };
        (Actor { ts: *ts, witness: Witness::Host, process }, flow_id)
    }

    pub fn add(
        &mut self,
        Notice { flow, news, .. }: Notice,
        (actor, flow_id): (Actor, String),
        agent: &mut Agent,
        sink: &mut Sink,
    ) {
        match news {
            News::Opened { ends, host, may_block } => {
                self.unused
                    .insert(flow, Peer { may_block, ..Peer::of_gateway(flow, ends.peer, host) });
            }
            News::Moved { stream, is_outgoing, bytes } => {
                if let Some(peer) = self.unused.remove(&flow) {
                    self.flows.adopt(&actor, Peer { flow_id, ..peer });
                }
                if sink.allowance.reads(stream) {
                    self.flows.moved(&actor, (flow, stream, is_outgoing), &bytes, 0, agent, sink);
                }
            }
            News::Ruled(ruled) => add_ruling(&ruled, &actor, Some(&flow_id), sink),
            News::Closed => {
                self.unused.remove(&flow);
                self.flows.close(flow, agent, sink);
            }
        }
    }
}

pub fn add_ruling(ruled: &Ruled, actor: &Actor, flow_id: Option<&str>, sink: &mut Sink) {
    let Ruled { subject, verdict, name, url, reason, detail, question_id, actor: person } = ruled;
    let [name, url, reason] =
        [name, url, reason].map(|it| it.as_deref().map(|it| text::shorten(it, WORDS_LIMIT)));
    let stream = match url.as_deref().map(|it| it.split(':').next()) {
        None => Stream::Stdout,
        Some(Some("https")) => Stream::Tls,
        Some(Some("http")) => Stream::Net,
        Some(_) => Stream::Pipe,
    };
    let detail = detail.as_ref().and_then(|it| sink.text(actor, stream, it.as_bytes()));
    let row = Ruling {
        subject,
        verdict,
        name: name.as_deref(),
        url: url.as_deref(),
        reason: reason.as_deref(),
        detail: detail.as_deref(),
        question_id: question_id.as_deref(),
        actor: person.as_deref(),
        flow_id,
    };
    sink.push(actor, row);
}
