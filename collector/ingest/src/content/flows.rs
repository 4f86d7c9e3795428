//! The flows whose content is being read, within bounded memory.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;

use porthole_abi::recent::Recent;
use porthole_abi::wire::{Connection, Endpoint, Protocol};
use porthole_schema::Stream;

use super::agent::Agent;
use super::datagram;
use super::peer::Peer;
use super::scene::Scene;
use super::sink::{Actor, Sink};
use super::talk::Talk;

const FLOWS_LIMIT: usize = 1 << 15;
const UNREAD_KEPT: usize = 256;
const HELD_LIMIT: usize = 256 << 20;

struct Flow {
    peer: Peer,
    /// Who last used it.
    actor: Actor,
    net: Option<Box<Talk>>,
    tls: Option<Box<Talk>>,
    /// Who began TLS on it.
    hello: Option<Actor>,
    held: usize,
}

pub struct Flows {
    open: HashMap<u64, Flow>,
    /// Those that have had bytes since the last release.
    stirred: BTreeSet<u64>,
    held: usize,
    /// The workload's own TCP connections, by the client's end and the server's port.
    dialled: Recent<(Endpoint, Option<u32>), u64>,
    /// Those to Unix sockets, by path.
    dialled_paths: Recent<Vec<u8>, ()>,
    /// The first few peers outside whose TLS was not read.
    pub unread: BTreeSet<SocketAddr>,
}

impl Default for Flows {
    fn default() -> Self {
        let (open, stirred, held, unread) = Default::default();
        Self {
            open,
            stirred,
            held,
            unread,
            dialled: Recent::new(FLOWS_LIMIT),
            dialled_paths: Recent::new(256),
        }
    }
}

impl Flow {
    fn talks(&mut self) -> impl Iterator<Item = &mut Box<Talk>> {
        self.net.iter_mut().chain(&mut self.tls)
    }

    fn close(self, agent: &mut Agent, sink: &mut Sink) {
        let Self { peer, actor, net, tls, hello, .. } = self;
        if let Some(hello) = hello.filter(|_| tls.is_none()) {
            let reason = "a TLS connection was not read: it carried nothing, or its program has no OpenSSL or GnuTLS that takes probes";
            sink.gap(&hello, "unwatched", reason, Some(&peer.flow_id));
        }
        let mut scene = Scene { actor: &actor, peer: &peer, agent, sink };
        [net, tls].into_iter().flatten().for_each(|talk| talk.close(&mut scene));
    }
}

impl Flows {
    pub fn begin(
        &mut self,
        actor: &Actor,
        connection: &Connection,
        flow_id: String,
        agent: &mut Agent,
        sink: &mut Sink,
    ) {
        let Connection { flow, local, remote, outgoing, protocol, socket_path, .. } = *connection;
        if connection.errno != 0 || self.open.contains_key(&flow) {
            return;
        }
        let mut peer = Peer::of(connection, flow_id);
        match (protocol, socket_path.map(|path| path.0[..path.0.len().min(128)].to_vec())) {
            (Protocol::Tcp, _) if outgoing => self.dialled.insert((local, remote.port), flow),
            (Protocol::Tcp, _) => {
                let client = self.dialled.remove(&(remote, local.port));
                peer.is_mirror = client.is_some();
                client
                    .into_iter()
                    .for_each(|client| agent.causes.served_by.insert(client, actor.serial()));
            }
            (_, Some(path)) if outgoing => self.dialled_paths.insert(path, ()),
            (_, Some(path)) => peer.is_mirror = self.dialled_paths.get(&path).is_some(),
            _ => {}
        }
        if self.open.len() >= FLOWS_LIMIT {
            self.shed(|flow| flow.actor.ts.saturating_neg(), FLOWS_LIMIT / 4, agent, sink);
        }
        self.adopt(actor, peer);
    }

    pub fn adopt(&mut self, actor: &Actor, peer: Peer) {
        self.open.insert(
            peer.flow,
            Flow { peer, actor: actor.clone(), net: None, tls: None, hello: None, held: 0 },
        );
    }

    pub fn encrypted(&mut self, actor: &Actor, flow: u64) {
        self.open.get_mut(&flow).into_iter().for_each(|flow| flow.hello = Some(actor.clone()));
    }

    pub fn peer(&mut self, flow: u64) -> Option<&mut Peer> {
        Some(&mut self.open.get_mut(&flow)?.peer)
    }

    pub fn moved(
        &mut self,
        actor: &Actor,
        (key, stream, is_outgoing): (u64, Stream, bool),
        bytes: &[u8],
        missing: u64,
        agent: &mut Agent,
        sink: &mut Sink,
    ) {
        let Some(flow) = self.open.get_mut(&key) else { return };
        flow.actor = actor.clone();
        if flow.peer.has_datagrams && datagram::lookup(actor, &flow.peer, is_outgoing, bytes, sink)
        {
            return;
        }
        let talk = if stream == Stream::Tls { &mut flow.tls } else { &mut flow.net };
        let talk = talk.get_or_insert_with(|| Talk::new(stream).into());
        let mut scene = Scene { actor, peer: &flow.peer, agent, sink };
        talk.moved(is_outgoing, bytes, missing, &mut scene);
        self.stirred.insert(key);
        // Small bytes can decode to many, so this cannot wait for the batch's end.
        let held = flow.talks().map(|talk| talk.bytes_held()).sum();
        self.held = self.held + held - std::mem::replace(&mut flow.held, held);
        if self.held > HELD_LIMIT {
            self.release(agent, sink);
        }
    }

    pub fn release(&mut self, agent: &mut Agent, sink: &mut Sink) {
        self.release_as_of(0, agent, sink);
    }

    /// `now` ends the wait for the gateway's older decisions.
    pub fn release_as_of(&mut self, now: i64, agent: &mut Agent, sink: &mut Sink) {
        for key in std::mem::take(&mut self.stirred) {
            let Some(Flow { peer, actor, net, tls, held, .. }) = self.open.get_mut(&key) else {
                continue;
            };
            let (mut scene, mut still_held) = (Scene { actor, peer, agent, sink }, 0);
            for talk in net.iter_mut().chain(tls) {
                self.stirred.extend(talk.keeps_waiting(now, &mut scene).then_some(key));
                talk.release(false, &mut scene);
                still_held += talk.bytes_held();
            }
            self.held = self.held + still_held - std::mem::replace(held, still_held);
        }
        while self.held > HELD_LIMIT * 3 / 4 {
            self.shed(|flow| flow.held as i64, 1 + self.open.len() / 16, agent, sink);
        }
    }

    /// Stops reading the `count` flows that are worst by a measure.
    fn shed(
        &mut self,
        measure: impl Fn(&Flow) -> i64,
        count: usize,
        agent: &mut Agent,
        sink: &mut Sink,
    ) {
        let mut ranked = Vec::from_iter(self.open.iter().map(|(key, flow)| (measure(flow), *key)));
        ranked.sort_unstable();
        for (_, key) in ranked.into_iter().rev().take(count) {
            let Flow { actor, peer, .. } = &self.open[&key];
            if !peer.has_datagrams {
                sink.gap(actor, "unwatched", "a flow is read no further: too many were open, or too much on them was unfinished", Some(&peer.flow_id));
            }
            self.close(key, agent, sink);
        }
    }

    pub fn close(&mut self, key: u64, agent: &mut Agent, sink: &mut Sink) {
        if let Some(flow) = self.open.remove(&key) {
            self.held -= flow.held;
            let is_unread = flow.hello.is_some() && flow.tls.is_none() && flow.peer.is_client;
            let peer = flow.peer.address().filter(|it| is_unread && !it.ip().is_loopback());
            self.unread.extend(peer.filter(|_| self.unread.len() < UNREAD_KEPT));
            flow.close(agent, sink);
        }
    }

    pub fn close_all(&mut self, agent: &mut Agent, sink: &mut Sink) {
        let mut keys = Vec::from_iter(self.open.iter().map(|(key, flow)| (flow.actor.ts, *key)));
        keys.sort_unstable();
        keys.into_iter().for_each(|(_, key)| self.close(key, agent, sink));
    }
}
