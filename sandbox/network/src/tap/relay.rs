//! Decides what becomes of each packet that the tap's programs have copied.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use porthole_abi::kernel::tap::{Copied, FLOW_LIMIT, FROM_GUEST, FlowState, TO_GUEST};
use porthole_abi::recent::Recent;
use porthole_abi::wire::network::Ends;
use porthole_abi::wire::{Protocol, SocketOp, seems_outgoing};

use super::reader::{Dialogue, Stream};
use crate::hello::Hello;
use crate::judge::{Flaw, Flow, Judge, Refusal};
use crate::lookups::Course;
use crate::packet::{self, Body, ETHERNET, Fragment, MALFORMED, Packet, Tcp};

/// The start of an ARP packet for IPv4 over Ethernet, from its EtherType on.
const ARP: [u8; 8] = [8, 6, 0, 1, 8, 0, 6, 4];
const ARP_BYTES: usize = ETHERNET + 28;
const HOUSEKEEPING_BYTES: usize = 256;
/// A later fragment that starts sooner could write over the ports.
const LEAST_OFFSET: usize = 8;
/// Of flows that hold bytes until they can be read.
const READERS_LIMIT: usize = 2048;

/// Longer than Linux waits between two SYNs.
const UNANSWERED: Duration = Duration::from_secs(75);
const AFTER_CLOSE: Duration = Duration::from_secs(1);
const IDLE_TCP: Duration = Duration::from_secs(6 * 3600);
const IDLE_DNS: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(120);

pub trait Tap {
    /// Sends a frame on, as if from the guest.
    fn pass(&mut self, frame: &[u8]);
    fn reply(&mut self, frame: &[u8]);
    /// Has the kernel pass and count a flow.
    fn allow(&mut self, ends: Ends, state: FlowState) -> bool;
    fn bytes(&self, ends: Ends) -> Option<[u64; 2]>;
    fn forget(&mut self, ends: Ends);
}

pub struct Relay<T> {
    pub tap: T,
    /// With another's address, a guest could send itself a packet that passes for an answer.
    own: Vec<IpAddr>,
    flows: HashMap<Ends, Watched>,
    /// The flow of each datagram whose first fragment has passed, by its two addresses and its id.
    datagrams: Recent<(IpAddr, IpAddr, u32), ()>,
    /// Those that have spoken to the guest on its link.
    neighbours: Recent<IpAddr, ()>,
    readers: usize,
}

struct Watched {
    flow: Flow,
    /// The sequence number of its SYN.
    first: u32,
    last_used: Instant,
    has_finished: [bool; 2],
    is_in_kernel: bool,
    /// Bytes that the kernel has not counted.
    uncounted: [u64; 2],
    /// On a passive tap a flow can be over before the kernel counts it. Each way's first sequence number, and the bytes since.
    copied: [Option<(u32, u32)>; 2],
    reading: Reading,
}

enum Reading {
    /// The sequence number at which a hello would start.
    Awaited(u32),
    Hello(Stream),
    Dns(Box<Dialogue>),
    Done,
}

/// A packet, in the frame that it came in.
struct Framed<'a> {
    link: &'a [u8],
    packet: Packet<'a>,
}

impl Framed<'_> {
    fn onward(&self, ip: &[u8]) -> Vec<u8> {
        [self.link, ip].concat()
    }

    fn back(&self, ip: Option<Vec<u8>>, tap: &mut impl Tap) {
        let link = self.link;
        ip.into_iter()
            .for_each(|ip| tap.reply(&[&link[6..12], &link[..6], &link[12..], &ip].concat()));
    }
}

impl<T: Tap> Relay<T> {
    pub fn new(tap: T, own: Vec<IpAddr>) -> Self {
        Self {
            tap,
            own,
            flows: HashMap::new(),
            datagrams: Recent::new(1024),
            neighbours: Recent::new(1024),
            readers: 0,
        }
    }

    pub fn see(&mut self, head: Copied, frame: &[u8], judge: &mut Judge) {
        let framed =
            Packet::in_frame(frame).map(|packet| Framed { link: &frame[..ETHERNET], packet });
        match framed {
            Some(framed) if usize::from(head.way) == TO_GUEST => {
                self.inward(&framed.packet, head.is_counted != 0, judge)
            }
            Some(framed) if head.is_held == 0 => self.follow(&framed.packet, FROM_GUEST, judge),
            Some(framed) if framed.packet.is_whole || judge.is_passive => {
                self.outward(&framed, judge)
            }
            _ if head.is_held == 0 => {}
            _ if frame.len() >= ARP_BYTES && frame[12..].starts_with(&ARP) => {
                self.tap.pass(&frame[..ARP_BYTES])
            }
            _ => judge.count_drops(MALFORMED, 1),
        }
    }

    fn outward(&mut self, framed: &Framed, judge: &mut Judge) {
        let (packet, ends, tcp) = (&framed.packet, framed.packet.ends(), framed.packet.tcp());
        if let Some(passes) = self.passes_without_flow(packet, judge) {
            return if passes && !judge.is_passive {
                self.tap.pass(&framed.onward(&packet.with_checksum()))
            };
        }
        let is_dns = ends.peer.port() == crate::dns::PORT;
        let is_resumed = tcp.is_some_and(|tcp| !tcp.opens());
        let flaw = match packet.fragment {
            _ if self.is_forged(ends.guest.ip()) => Some("its source is not the guest's address"),
            _ if packet.has_extras => Some("it has IP options or extensions"),
            Some(_) if packet.body != Body::Udp || is_dns => Some("it is in fragments"),
            _ if is_dns && is_resumed && !self.flows.contains_key(&ends) => {
                Some("its start was not seen")
            }
            _ => None,
        };
        if self.flows.get(&ends).is_some_and(|known| {
            tcp.is_some_and(|tcp| {
                tcp.opens()
                    && (tcp.sequence != known.first || known.flow.attempt.op != SocketOp::Connect)
            })
        }) {
            self.end(ends, judge);
        }
        if !self.flows.contains_key(&ends) || (flaw.is_some() && !judge.is_auditing()) {
            let (op, first) = match tcp {
                Some(tcp) if tcp.opens() => (SocketOp::Connect, tcp.sequence),
                Some(_)
                    if judge.is_passive
                        && seems_outgoing(ends.guest.port(), ends.peer.port()) == Some(false) =>
                {
                    (SocketOp::Receive, 0)
                }
                _ => (SocketOp::Send, 0),
            };
            let is_full = self.flows.len() >= FLOW_LIMIT as usize
                || (is_dns && tcp.is_some() && self.readers >= READERS_LIMIT);
            let flaw = is_full
                .then_some(Flaw::Uncarried("too many flows are open already"))
                .or(flaw.map(Flaw::Evasive));
            match judge.admit(ends, op, first, flaw) {
                Ok(flow) => self.watch(flow, packet, FROM_GUEST, judge),
                Err(Refusal::Denied) => return framed.back(packet.refusal(), &mut self.tap),
                Err(Refusal::Flood) => return,
            }
        }
        self.pass(framed, judge);
    }

    fn is_forged(&self, source: IpAddr) -> bool {
        !self.own.contains(&source) && self.own.iter().any(|own| own.is_ipv4() == source.is_ipv4())
    }

    /// For a packet that begins no flow and belongs to none, whether it passes.
    fn passes_without_flow(&mut self, packet: &Packet, judge: &mut Judge) -> Option<bool> {
        let (ends, to) = (packet.ends(), packet.destination.ip());
        let is_on_link = matches!(to, IpAddr::V6(ip) if ip.segments()[0] == 0xff02 || ip.is_unicast_link_local())
            || self.neighbours.get(&to).is_some();
        let passes = match packet.fragment {
            Some(Fragment { id, offset: offset @ 1.. }) => {
                offset >= LEAST_OFFSET
                    && !packet.has_extras
                    && self.datagrams.get(&(packet.source.ip(), to, id)).is_some()
            }
            None if packet.is_housekeeping()
                && is_on_link
                && packet.ip.len() <= HOUSEKEEPING_BYTES =>
            {
                true
            }
            // The guest's kernel sends these unasked, and they could carry anything.
            _ if packet.is_icmp_error() => false,
            None if packet.tcp().is_some_and(|tcp| !tcp.opens())
                && packet.payload.is_empty()
                && !self.flows.contains_key(&ends) =>
            {
                !packet.has_extras
                    && !self.is_forged(ends.guest.ip())
                    && !judge.rule(ends).0.is_denied
            }
            _ => return None,
        };
        Some(passes || judge.is_auditing())
    }

    fn pass(&mut self, framed: &Framed, judge: &mut Judge) {
        let (packet, ends) = (&framed.packet, framed.packet.ends());
        let Some(watched) = self.flows.get_mut(&ends) else { return };
        let onward =
            if judge.is_passive { Vec::new() } else { framed.onward(&packet.with_checksum()) };
        let mut frames = vec![onward];
        match (&mut watched.reading, packet.tcp()) {
            (Reading::Dns(dialogue), Some(tcp)) if !packet.payload.is_empty() => {
                let Some(allowed) = dialogue.ask(
                    tcp.start(),
                    packet.payload,
                    frames.remove(0),
                    &watched.flow,
                    judge,
                ) else {
                    let to_server = packet::reset(
                        ends.guest,
                        ends.peer,
                        dialogue.passed_up_to(),
                        tcp.ack.unwrap_or(0),
                    );
                    to_server.into_iter().for_each(|ip| self.tap.pass(&framed.onward(&ip)));
                    framed.back(packet.refusal(), &mut self.tap);
                    return self.end(ends, judge);
                };
                frames = allowed;
            }
            (_, None) if watched.flow.is_dns() => match judge.ask(&watched.flow, packet.payload) {
                Course::Pass => {}
                Course::Reply(reply) => {
                    return framed
                        .back(packet::datagram(ends.peer, ends.guest, &reply), &mut self.tap);
                }
                Course::Drop => return,
            },
            _ => {}
        }
        if let Some(Fragment { id, .. }) = packet.fragment {
            self.datagrams.insert((ends.guest.ip(), ends.peer.ip(), id), ());
        }
        // The kernel counts TCP by its sequence numbers, and a datagram when the judge sends it on.
        let has_passed = judge.is_passive && packet.tcp().is_none();
        if has_passed || !watched.is_in_kernel || packet.fragment.is_some() || packet.has_extras {
            watched.uncounted[FROM_GUEST] += packet.payload_length as u64;
        }
        self.follow(packet, FROM_GUEST, judge);
        frames.iter().for_each(|frame| self.tap.pass(frame));
    }

    /// The policy is about what leaves, so these have all passed.
    fn inward(&mut self, packet: &Packet, is_counted: bool, judge: &mut Judge) {
        let (ends, tcp) = (packet.ends_inward(), packet.tcp());
        if packet.is_housekeeping() {
            return self.neighbours.insert(packet.source.ip(), ());
        }
        if packet.is_icmp_error() {
            let about =
                Packet::parse(packet.payload).and_then(|quoted| self.flows.get_mut(&quoted.ends()));
            return about.into_iter().for_each(|it| judge.settle(&mut it.flow, libc::EHOSTUNREACH));
        }
        // A SYN from outside must not hand the guest a flow that is being inspected.
        if self.flows.get(&ends).is_some_and(|it| {
            !it.flow.is_dns() && tcp.is_some_and(|tcp| tcp.opens() && tcp.sequence != it.first)
        }) {
            self.end(ends, judge);
        }
        let to = ends.guest.ip();
        let is_for_all = to.is_multicast() || matches!(to, IpAddr::V4(ip) if ip.octets()[3] == 255);
        // A late answer is no new flow.
        let begins = tcp.map_or(
            ends.peer.port() != crate::dns::PORT && packet.fragment.is_none_or(|it| it.offset == 0),
            Tcp::opens,
        );
        if begins
            && !is_for_all
            && !self.flows.contains_key(&ends)
            && self.flows.len() < FLOW_LIMIT as usize
        {
            let op = if tcp.is_some() { SocketOp::Accept } else { SocketOp::Receive };
            judge
                .begin(ends, op)
                .into_iter()
                .for_each(|flow| self.watch(flow, packet, TO_GUEST, judge));
        }
        let Some(watched) = self.flows.get_mut(&ends) else { return };
        if !is_counted && tcp.is_none() {
            watched.uncounted[TO_GUEST] += packet.payload_length as u64;
        }
        match (&mut watched.reading, tcp) {
            (Reading::Dns(dialogue), Some(tcp)) => {
                dialogue.hear(tcp.start(), packet.payload, &watched.flow, judge)
            }
            (_, None) if watched.flow.is_dns() => judge.hear(&watched.flow, packet.payload),
            _ => {}
        }
        self.follow(packet, TO_GUEST, judge);
    }

    fn watch(&mut self, mut flow: Flow, packet: &Packet, way: usize, judge: &mut Judge) {
        let (ends, tcp) = (flow.ends(), packet.tcp());
        let mut state = FlowState { is_inspected: flow.is_dns().into(), ..FlowState::zeroed() };
        (state.first[way], state.has_started[way]) = (tcp.map_or(0, Tcp::start), 1);
        let is_in_kernel =
            matches!(ends.protocol, Protocol::Tcp | Protocol::Udp) && self.tap.allow(ends, state);
        if !tcp.is_some_and(Tcp::opens) {
            judge.settle(&mut flow, 0);
        }
        let reading = match tcp.filter(|_| way == FROM_GUEST) {
            Some(tcp) if flow.is_dns() => Reading::Dns(Box::new(Dialogue::at(tcp.start()))),
            Some(tcp) => Reading::Awaited(tcp.start()),
            None => Reading::Done,
        };
        self.readers += usize::from(matches!(reading, Reading::Dns(_)));
        let (first, last_used) = (tcp.map_or(0, |tcp| tcp.sequence), Instant::now());
        self.flows.insert(
            ends,
            Watched {
                flow,
                first,
                last_used,
                has_finished: [false; 2],
                is_in_kernel,
                uncounted: [0; 2],
                copied: [None; 2],
                reading,
            },
        );
    }

    /// Takes note of a packet that passes.
    fn follow(&mut self, packet: &Packet, way: usize, judge: &mut Judge) {
        let ends = if way == FROM_GUEST { packet.ends() } else { packet.ends_inward() };
        let Some(watched) = self.flows.get_mut(&ends) else { return };
        watched.last_used = Instant::now();
        let Some(tcp) = packet.tcp() else { return };
        let is_answer = (way == TO_GUEST) == (watched.flow.attempt.op == SocketOp::Connect);
        if is_answer && (tcp.rst || tcp.syn) {
            judge.settle(&mut watched.flow, if tcp.rst { libc::ECONNREFUSED } else { 0 });
        }
        if judge.is_passive && !tcp.rst && (tcp.syn || tcp.fin || packet.payload_length > 0) {
            let (first, bytes) = watched.copied[way].get_or_insert((tcp.start(), 0));
            let reached =
                tcp.start().wrapping_add(packet.payload_length as u32).wrapping_sub(*first);
            *bytes = (*bytes).max(reached.cast_signed().max(0).cast_unsigned());
        }
        watched.has_finished[way] |= tcp.fin || tcp.rst;
        watched.has_finished[1 - way] |= tcp.rst;
        if way == TO_GUEST || packet.payload.is_empty() {
            return;
        }
        if let Reading::Awaited(start) = watched.reading {
            (watched.reading, self.readers) = (Reading::Hello(Stream::at(start)), self.readers + 1);
        }
        let Reading::Hello(stream) = &mut watched.reading else { return };
        let hello = stream.hello(tcp.start(), packet.payload);
        if let Some(hello) = hello.or((self.readers > READERS_LIMIT).then_some(Hello::Unreadable)) {
            (watched.reading, self.readers) = (Reading::Done, self.readers - 1);
            // The middle of a connection that was forgotten is no hello.
            if hello != Hello::Unreadable || watched.flow.attempt.op == SocketOp::Connect {
                judge.is_wrong(&watched.flow, hello);
            }
        }
    }

    pub fn tick(&mut self, judge: &mut Judge, counts_traffic: bool) {
        let mut over = Vec::new();
        for (ends, watched) in &mut self.flows {
            if counts_traffic {
                watched.count(&self.tap);
                judge.account(&mut watched.flow, false);
            }
            if watched.last_used.elapsed() > watched.patience() {
                judge.settle(
                    &mut watched.flow,
                    if watched.has_finished[FROM_GUEST] {
                        libc::ECANCELED
                    } else {
                        libc::ETIMEDOUT
                    },
                );
                over.push(*ends);
            }
        }
        over.into_iter().for_each(|ends| self.end(ends, judge));
    }

    pub fn has_no_flows(&self) -> bool {
        self.flows.is_empty()
    }

    pub fn finish(&mut self, judge: &mut Judge) {
        Vec::from_iter(self.flows.keys().copied())
            .into_iter()
            .for_each(|ends| self.end(ends, judge));
    }

    fn end(&mut self, ends: Ends, judge: &mut Judge) {
        let Some(mut watched) = self.flows.remove(&ends) else { return };
        self.readers -= usize::from(matches!(watched.reading, Reading::Hello(_) | Reading::Dns(_)));
        watched.count(&self.tap);
        if watched.is_in_kernel {
            self.tap.forget(ends);
        }
        judge.account(&mut watched.flow, true);
    }
}

impl Watched {
    fn count(&mut self, tap: &impl Tap) {
        let counted =
            self.is_in_kernel.then(|| tap.bytes(self.flow.ends())).flatten().unwrap_or_default();
        let bytes = [FROM_GUEST, TO_GUEST].map(|way| {
            let copied = self.copied[way].map_or(0, |(_, bytes)| bytes.into());
            (counted[way] + self.uncounted[way]).max(copied)
        });
        if std::mem::replace(&mut self.flow.bytes, bytes) != bytes {
            self.last_used = Instant::now();
        }
    }

    fn patience(&self) -> Duration {
        match self.flow.ends().protocol {
            _ if self.has_finished == [true; 2] => AFTER_CLOSE,
            _ if !self.flow.is_settled => UNANSWERED,
            Protocol::Tcp if self.flow.attempt.errno == 0 && self.has_finished == [false; 2] => {
                IDLE_TCP
            }
            Protocol::Udp if self.flow.is_dns() => IDLE_DNS,
            _ => IDLE,
        }
    }
}
