//! Joins one of the guest's UDP flows to a socket of the host's.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use mio::net::UdpSocket;
use porthole_abi::kernel::tap::{FROM_GUEST, TO_GUEST};

use super::link::Outlet;
use crate::judge::{Flow, Judge};
use crate::lookups::Course;
use crate::packet::{self, Packet};

const IDLE: Duration = Duration::from_secs(120);
const DNS_IDLE: Duration = Duration::from_secs(20);
const DATAGRAMS_AT_ONCE: usize = 64;

pub struct Association {
    pub flow: Flow,
    pub last_used: Instant,
    /// `None` if the host has no route to its resolver. The judge answers some names by itself.
    peer: Option<UdpSocket>,
    /// What the guest is told if the peer's port turns out to be closed.
    refusal: Option<Vec<u8>>,
}

pub fn socket_to(peer: SocketAddr) -> io::Result<UdpSocket> {
    let any = if peer.is_ipv4() {
        (Ipv4Addr::UNSPECIFIED, 0).into()
    } else {
        (Ipv6Addr::UNSPECIFIED, 0).into()
    };
    let socket = UdpSocket::bind(any)?;
    socket.connect(peer).map(|()| socket)
}

impl Association {
    pub fn new(flow: Flow, first: &Packet, peer: Option<UdpSocket>) -> Self {
        Self { flow, last_used: Instant::now(), peer, refusal: first.refusal() }
    }

    pub fn turn_to(&self, peer: SocketAddr) {
        let _ = self.peer.as_ref().map(|it| it.connect(peer));
    }

    pub fn is_idle(&self) -> bool {
        self.last_used.elapsed() > if self.flow.is_dns() { DNS_IDLE } else { IDLE }
    }

    pub fn receive(&mut self, payload: &[u8], judge: &mut Judge, outlet: &mut Outlet) {
        self.last_used = Instant::now();
        match if self.flow.is_dns() { judge.ask(&self.flow, payload) } else { Course::Pass } {
            Course::Pass => match self.peer.as_ref().map(|it| it.send(payload)) {
                Some(Ok(length)) => self.flow.bytes[FROM_GUEST] += length as u64,
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
                _ => outlet.send(self.refusal.clone()),
            },
            Course::Reply(reply) => self.deliver(&reply, outlet),
            Course::Drop => {}
        }
    }

    /// Says whether more may be waiting.
    pub fn pump(&mut self, judge: &mut Judge, outlet: &mut Outlet) -> bool {
        let mut room = [0; 1 << 16];
        for _ in 0..DATAGRAMS_AT_ONCE {
            let Some(peer) = &self.peer else { return false };
            match peer.recv(&mut room) {
                Ok(length) => {
                    if self.flow.is_dns() {
                        judge.hear(&self.flow, &room[..length]);
                    }
                    self.deliver(&room[..length], outlet);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(_) => outlet.send(self.refusal.clone()),
            }
        }
        true
    }

    fn deliver(&mut self, payload: &[u8], outlet: &mut Outlet) {
        let ends = self.flow.ends();
        self.flow.bytes[TO_GUEST] += payload.len() as u64;
        self.last_used = Instant::now();
        outlet.send(packet::datagram(ends.peer, ends.guest, payload));
    }
}
