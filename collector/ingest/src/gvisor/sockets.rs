//! Connects and accepts.
//!
//! gVisor never says how a non-blocking connect ended. Its row waits for a later call on the socket
//! to show that, and otherwise has the errno EINPROGRESS.

use porthole_abi::recent::Recent;
use porthole_abi::wire::{Bytes, Connection, Endpoint, Protocol, SocketOp, What};

use super::addresses::{Address, address, family};
use super::messages::{Addressed, Dup, Outcome};
use super::processes::{Actor, Process, inode};

const REMEMBERED: usize = 1 << 14;
const WAITING_LIMIT: usize = 256;
const WAIT_NS: u64 = 2_000_000_000;

#[derive(Clone, Default)]
struct Socket {
    /// Unknown if it is older than the trace, or came in a message.
    protocol: Option<Protocol>,
    bound: Address,
}

struct Attempt {
    actor: Actor,
    received_at: u64,
    fd: i32,
    inode: Option<u64>,
    flow: u64,
    op: SocketOp,
    protocol: Protocol,
    bound: Address,
    peer: Address,
}

impl Attempt {
    fn report(&self, errno: u32, batch: &mut Vec<u8>) {
        let outgoing = self.op == SocketOp::Connect;
        let listener = if outgoing { &self.peer } else { &self.bound };
        let Endpoint { ip, port } = self.peer.endpoint;
        let has_ports = !matches!(self.protocol, Protocol::Icmp | Protocol::Raw);
        let connection = Connection {
            flow: self.flow,
            op: self.op,
            outgoing,
            protocol: self.protocol,
            local: self.bound.endpoint,
            remote: Endpoint { ip, port: port.filter(|_| has_ports) },
            socket_path: listener.unix_name.as_deref().map(Bytes),
            errno,
        };
        self.actor.report(What::Connection(connection), batch);
    }
}

pub struct Sockets {
    /// By inode.
    named: Recent<u64, Socket>,
    /// Oldest first.
    waiting: Vec<Attempt>,
    last_flow: u64,
}

impl Default for Sockets {
    fn default() -> Self {
        Self { named: Recent::new(REMEMBERED), waiting: Vec::new(), last_flow: 0 }
    }
}

impl Sockets {
    pub fn made(
        &mut self,
        (actor, process): (Actor, &mut Process),
        fd: i32,
        protocol: Protocol,
        batch: &mut Vec<u8>,
    ) {
        self.reused(actor, fd, batch);
        process.has_socket(fd, protocol);
    }

    pub fn duplicated(
        &mut self,
        (actor, process): (Actor, &mut Process),
        call: &Dup,
        new_fd: i32,
        batch: &mut Vec<u8>,
    ) {
        if new_fd != call.fd {
            self.reused(actor, new_fd, batch);
        }
        match self.find(process, call.fd, &call.fd_path).protocol {
            Some(protocol) => process.has_socket(new_fd, protocol),
            None => process.has_file(new_fd, &call.fd_path),
        }
    }

    pub fn bound(&mut self, process: &mut Process, call: &Addressed) {
        let Some(inode) = inode("socket", &call.fd_path) else { return };
        let protocol = self.find(process, call.fd, &call.fd_path).protocol;
        let mut bound = address(&call.address).unwrap_or_default();
        bound.endpoint.ip.take_if(|ip| ip.is_unspecified());
        bound.endpoint.port.take_if(|port| *port == 0);
        self.named.insert(inode, Socket { protocol, bound });
    }

    pub fn connected(
        &mut self,
        (actor, process): (Actor, &mut Process),
        (call, errno): (&Addressed, u32),
        now: u64,
        batch: &mut Vec<u8>,
    ) {
        let inode = inode("socket", &call.fd_path);
        // These two answers are about an earlier attempt. An address of no family undoes one.
        let (goes_on, is_up) = (errno == libc::EALREADY as u32, errno == libc::EISCONN as u32);
        if goes_on || family(&call.address) == Some(libc::AF_UNSPEC) {
            return;
        }
        let is_open = matches!(errno as i32, libc::EINPROGRESS | libc::EINTR);
        let earlier = self.waiting.iter().position(|it| inode.is_some() && it.inode == inode);
        match earlier {
            Some(_) if is_open => {}
            Some(at) => self.waiting.remove(at).report(if is_up { 0 } else { errno }, batch),
            None if is_up || matches!(errno as i32, libc::EBADF | libc::ENOTSOCK) => {}
            None => {
                let attempt = self.attempt((actor, process), call, SocketOp::Connect, now);
                if !is_open {
                    return attempt.report(errno, batch);
                }
                if self.waiting.len() >= WAITING_LIMIT {
                    self.waiting.remove(0).report(libc::EINPROGRESS as u32, batch);
                }
                self.waiting.push(attempt);
            }
        }
    }

    pub fn accepted(
        &mut self,
        (actor, process): (Actor, &mut Process),
        call: &Addressed,
        new_fd: i32,
        batch: &mut Vec<u8>,
    ) {
        let mut attempt = self.attempt((actor, &mut *process), call, SocketOp::Accept, actor.ts);
        // In gVisor, nothing else listens at an IP address.
        if attempt.peer.endpoint.ip.is_some() {
            attempt.protocol = Protocol::Tcp;
        }
        attempt.report(0, batch);
        match attempt.protocol {
            Protocol::Other => process.has_file(new_fd, &[]),
            protocol => self.made((actor, process), new_fd, protocol, batch),
        }
    }

    pub fn written(&mut self, fd_path: &[u8], outcome: Outcome, batch: &mut Vec<u8>) {
        if let (Some(inode), Some(errno)) = (inode("socket", fd_path), shown_by_send(outcome)) {
            self.settle(|it| it.inode == Some(inode), errno, batch);
        }
    }

    /// A call on `fd` has shown how its connect ended.
    pub fn shown(&mut self, actor: Actor, fd: i32, errno: u32, batch: &mut Vec<u8>) {
        self.settle(|it| (it.actor.serial, it.fd) == (actor.serial, fd), errno, batch);
    }

    pub fn give_up(&mut self, is_over: impl Fn(Actor) -> bool, batch: &mut Vec<u8>) {
        self.settle(|it| is_over(it.actor), libc::EINPROGRESS as u32, batch);
    }

    pub fn expire(&mut self, now: u64, batch: &mut Vec<u8>) {
        self.settle(|it| now.abs_diff(it.received_at) > WAIT_NS, libc::EINPROGRESS as u32, batch);
    }

    fn reused(&mut self, actor: Actor, fd: i32, batch: &mut Vec<u8>) {
        self.shown(actor, fd, libc::EINPROGRESS as u32, batch);
    }

    fn settle(&mut self, is_meant: impl Fn(&Attempt) -> bool, errno: u32, batch: &mut Vec<u8>) {
        self.waiting.extract_if(.., |it| is_meant(it)).for_each(|it| it.report(errno, batch));
    }

    /// A new socket is known by its descriptor, and from its first use by its inode.
    fn find(&mut self, process: &mut Process, fd: i32, fd_path: &[u8]) -> Socket {
        let protocol = process.take_fresh(fd);
        let Some(inode) = inode("socket", fd_path) else { return Socket::default() };
        if let Some(socket) = self.named.get(&inode) {
            return socket.clone();
        }
        let socket = Socket { protocol, bound: Address::default() };
        self.named.insert(inode, socket.clone());
        socket
    }

    fn attempt(
        &mut self,
        (actor, process): (Actor, &mut Process),
        call: &Addressed,
        op: SocketOp,
        received_at: u64,
    ) -> Attempt {
        let Socket { protocol, bound } = self.find(process, call.fd, &call.fd_path);
        let is_unix = family(&call.address) == Some(libc::AF_UNIX);
        self.last_flow += 1;
        Attempt {
            actor,
            received_at,
            fd: call.fd,
            inode: inode("socket", &call.fd_path),
            flow: self.last_flow,
            op,
            protocol: protocol.unwrap_or(if is_unix { Protocol::Unix } else { Protocol::Other }),
            bound,
            peer: address(&call.address).unwrap_or_default(),
        }
    }
}

/// The errno of a connect, if the outcome of a send on its socket shows it.
pub fn shown_by_send(outcome: Outcome) -> Option<u32> {
    match outcome.code as i32 {
        0 => (outcome.result > 0).then_some(0),
        libc::ECONNREFUSED | libc::ETIMEDOUT | libc::EHOSTUNREACH | libc::ENETUNREACH => {
            Some(outcome.code)
        }
        _ => None,
    }
}
