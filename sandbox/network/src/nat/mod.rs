//! The user-space network. The guest's connections end here, and the host makes new ones, so no
//! packet of the guest's ever leaves, and without this process nothing does.

mod link;
mod tcp;
mod terminal;
mod udp;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Instant;

use mio::event::Source;
use mio::net::{TcpStream, UnixStream};
use mio::{Interest, Registry, Token};
use porthole_abi::wire::network::Ends;
use porthole_abi::wire::{Interface, SocketOp};

use crate::judge::{Flaw, Flow, HOST, Judge, Refusal};
use crate::packet::{Body, MALFORMED, Packet};
use crate::process::{Carrier, GUEST};
use link::{Inlet, Outlet};
use tcp::Connection;
use terminal::ACK_DELAY;
use udp::Association;
pub use udp::socket_to;

pub const RESOLVER: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 2, 3)), crate::dns::PORT);
pub const GUEST_MAC: [u8; 6] = [2, 0, 0, 0, 2, 15];
/// Few, large packets cost the guest least.
pub const MTU: usize = 65520;
pub const LINK_BUFFER: usize = 1 << 20;
/// Of each of TCP and UDP.
const FLOW_LIMIT: usize = 2048;

pub fn interface() -> Interface {
    let in_prefix = |last| IpAddr::from(Ipv6Addr::new(0xfd70, 0x6f72, 0x7468, 0, 0, 0, 0, last));
    Interface {
        addresses: vec![(Ipv4Addr::new(10, 0, 2, 15).into(), 24), (in_prefix(15), 64)],
        gateways: vec![HOST.into(), in_prefix(2)],
        resolver: Some(RESOLVER.ip()),
        has_neighbours: false,
    }
}

pub struct Stack {
    inlet: Inlet,
    flows: Flows,
}

struct Flows {
    outlet: Outlet,
    /// The first is in use.
    resolvers: Vec<SocketAddr>,
    tokens: HashMap<Ends, Token>,
    connections: HashMap<Token, Connection>,
    associations: HashMap<Token, Association>,
    /// Those that may have something to move.
    stirred: BTreeSet<Token>,
    /// Those that may owe an acknowledgement, and from when.
    owing: VecDeque<(Instant, Token)>,
}

impl Stack {
    pub fn new(
        link: std::os::unix::net::UnixStream,
        resolvers: Vec<SocketAddr>,
        registry: &Registry,
    ) -> io::Result<Self> {
        link.set_nonblocking(true)?;
        let mut link = UnixStream::from_std(link);
        registry.register(&mut link, GUEST, Interest::READABLE | Interest::WRITABLE)?;
        let (tokens, connections, associations, stirred, owing) = Default::default();
        let flows = Flows {
            outlet: Outlet::new(link),
            resolvers,
            tokens,
            connections,
            associations,
            stirred,
            owing,
        };
        Ok(Self { inlet: Inlet::default(), flows })
    }
}

impl Carrier for Stack {
    fn notice(&mut self, token: Token) {
        self.flows.stirred.insert(token);
    }

    fn work(&mut self, judge: &mut Judge, registry: &Registry) -> io::Result<bool> {
        let Self { inlet, flows } = self;
        let has_read = inlet.fill(&flows.outlet.stream)?;
        while let Some(frame) = inlet.next_frame()? {
            match Packet::in_frame(frame).filter(|packet| packet.is_whole) {
                Some(packet) => flows.receive(&packet, judge, registry),
                None => judge.count_drops(MALFORMED, 1),
            }
        }
        let now = Instant::now();
        while let Some((_, token)) = flows.owing.pop_front_if(|(due, _)| *due <= now) {
            flows.stirred.insert(token);
        }
        std::mem::take(&mut flows.stirred).into_iter().for_each(|token| flows.pump(token, judge));
        flows.outlet.flush()?;
        Ok(has_read || (!flows.stirred.is_empty() && !flows.outlet.is_congested()))
    }

    fn next_work(&self) -> Option<Instant> {
        Some(self.flows.owing.front()?.0)
    }

    fn tick(&mut self, judge: &mut Judge, counts_traffic: bool) {
        if self.flows.resolvers.len() > 1 && judge.lookups.has_stalled() {
            // In time for the client's second try, on the same socket.
            self.flows.resolvers.rotate_left(1);
            let asking =
                self.flows.associations.values().filter(|it| it.flow.ends().peer == RESOLVER);
            asking.for_each(|it| it.turn_to(self.flows.resolvers[0]));
        }
        let Flows { connections, associations, stirred, .. } = &mut self.flows;
        stirred
            .extend(connections.iter_mut().filter_map(|(token, it)| it.is_due().then_some(*token)));
        if counts_traffic {
            let flows = connections.values_mut().map(|it| &mut it.flow);
            flows
                .chain(associations.values_mut().map(|it| &mut it.flow))
                .for_each(|flow| judge.account(flow, false));
        }
        let idle = Vec::from_iter(
            associations.iter().filter(|(_, it)| it.is_idle()).map(|(token, _)| *token),
        );
        idle.into_iter().for_each(|token| self.flows.end(token, judge));
        for token in std::mem::take(&mut self.flows.stirred) {
            self.flows.pump(token, judge);
        }
        let _ = self.flows.outlet.flush();
    }

    fn is_delivering(&self) -> bool {
        self.flows.connections.values().any(Connection::is_delivering)
    }

    fn finish(&mut self, judge: &mut Judge) {
        let cut = self.flows.connections.values().filter(|it| it.is_delivering()).count();
        judge.count_drops(
            "the guest ended before a peer had taken them, so its connection was reset",
            cut as u64,
        );
        BTreeSet::from_iter(self.flows.tokens.values().copied())
            .into_iter()
            .for_each(|token| self.flows.end(token, judge));
    }
}

impl Flows {
    fn receive(&mut self, packet: &Packet, judge: &mut Judge, registry: &Registry) {
        let (ends, tcp) = (packet.ends(), packet.tcp());
        if packet.is_housekeeping()
            || packet.is_icmp_error()
            || packet.fragment.is_some_and(|it| it.offset > 0)
        {
            return;
        }
        let flaw = match packet.body {
            _ if packet.fragment.is_some() || packet.has_extras => {
                Some("it has fragments or IP options")
            }
            Body::Icmp { .. } | Body::Other => Some("`nat` carries only TCP and UDP"),
            _ if ends.guest.port() == 0 || ends.peer.port() == 0 => Some("it has no port"),
            _ => None,
        };
        let token = self.tokens.get(&ends).copied().filter(|_| flaw.is_none());
        if let Some(association) = token.and_then(|token| self.associations.get_mut(&token)) {
            return association.receive(packet.payload, judge, &mut self.outlet);
        }
        if let Some((token, connection)) =
            token.and_then(|it| Some((it, self.connections.get_mut(&it)?)))
        {
            if tcp.is_some_and(|tcp| !tcp.opens() || tcp.sequence == connection.first) {
                self.stirred.insert(token);
                connection.receive(packet, &mut self.outlet);
                return self.owing.extend(
                    (!packet.payload.is_empty()).then(|| (Instant::now() + ACK_DELAY, token)),
                );
            }
            self.end(token, judge);
        }
        let (op, first) = tcp.map_or((SocketOp::Send, 0), |tcp| (SocketOp::Connect, tcp.sequence));
        // The end of a connection that has gone is no new attempt.
        let is_stray = tcp.is_some_and(|tcp| !tcp.opens());
        if is_stray && (packet.payload.is_empty() || !judge.rule(ends).0.is_denied) {
            return self.outlet.send(packet.refusal());
        }
        let is_full = tcp.is_some() && self.connections.len() >= FLOW_LIMIT;
        let flaw = flaw.or(is_full.then_some("2,048 connections are open already"));
        match judge.admit(ends, op, first, flaw.map(Flaw::Uncarried)) {
            Ok(flow) => self.open(flow, packet, judge, registry),
            Err(Refusal::Denied) => self.outlet.send(packet.refusal()),
            Err(Refusal::Flood) => {}
        }
    }

    fn open(&mut self, mut flow: Flow, packet: &Packet, judge: &mut Judge, registry: &Registry) {
        let (ends, token) = (flow.ends(), Token(flow.attempt.flow as usize));
        let peer = match ends.peer {
            RESOLVER => self.resolvers[0],
            peer => judge.outside(peer),
        };
        let watch = |socket: &mut dyn Source, interest| registry.register(socket, token, interest);
        let failure = match packet.tcp() {
            Some(tcp) => {
                let both = Interest::READABLE | Interest::WRITABLE;
                let host = judge.gateways_host(ends.peer);
                let is_gateways = host.is_some();
                let socket = host
                    .map_or_else(|| TcpStream::connect(peer), |host| judge.hand_over(&flow, host));
                match socket.and_then(|mut it| watch(&mut it, both).map(|()| it)) {
                    Ok(socket) => {
                        let connection =
                            Connection::new(flow, packet, tcp.sequence, socket, is_gateways);
                        self.connections.insert(token, connection);
                        self.tokens.insert(ends, token);
                        return;
                    }
                    Err(error) => error,
                }
            }
            None => match socket_to(peer)
                .and_then(|mut it| watch(&mut it, Interest::READABLE).map(|()| Some(it)))
                .or_else(|error| if ends.peer == RESOLVER { Ok(None) } else { Err(error) })
            {
                Ok(socket) => {
                    self.make_room_for_association(judge);
                    judge.settle(&mut flow, 0);
                    let mut association = Association::new(flow, packet, socket);
                    association.receive(packet.payload, judge, &mut self.outlet);
                    self.associations.insert(token, association);
                    self.tokens.insert(ends, token);
                    return;
                }
                Err(error) => error,
            },
        };
        judge.settle(&mut flow, failure.raw_os_error().unwrap_or(libc::EIO));
        self.outlet.send(packet.refusal());
    }

    fn make_room_for_association(&mut self, judge: &mut Judge) {
        if self.associations.len() >= FLOW_LIMIT {
            let mut by_age =
                Vec::from_iter(self.associations.iter().map(|(token, it)| (it.last_used, *token)));
            by_age.sort_unstable();
            by_age[..FLOW_LIMIT / 8].iter().for_each(|(_, token)| self.end(*token, judge));
        }
    }

    fn pump(&mut self, token: Token, judge: &mut Judge) {
        if self.outlet.is_congested()
            && self.connections.get(&token).is_none_or(|it| !it.is_delivering())
        {
            self.stirred.insert(token);
        } else if let Some(association) = self.associations.get_mut(&token) {
            if association.pump(judge, &mut self.outlet) {
                self.stirred.insert(token);
            }
        } else if let Some(connection) = self.connections.get_mut(&token) {
            if !connection.pump(judge, &mut self.outlet) {
                self.end(token, judge);
            } else if self.outlet.is_congested() {
                self.stirred.insert(token);
            }
        }
    }

    fn end(&mut self, token: Token, judge: &mut Judge) {
        let flow = self.connections.remove(&token).map(|it| it.flow);
        if let Some(mut flow) = flow.or_else(|| Some(self.associations.remove(&token)?.flow)) {
            self.tokens.remove(&flow.ends());
            judge.account(&mut flow, true);
        }
    }
}
