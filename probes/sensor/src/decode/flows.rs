//! Gives each use of a socket its flow, and reports the uses that are news.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use porthole_abi::kernel::{Header, Socket, socket_op, tag};
use porthole_abi::recent::Recent;
use porthole_abi::wire::{Bytes, Connection, Endpoint, Protocol, SocketOp, What, seems_outgoing};

use super::record::Fields;
use super::{Batch, addresses, errno_of};

/// A flow that this many others have been busier than is forgotten, and its next use is a row again.
const REMEMBERED: usize = 1 << 14;

/// One process's bytes out and in since they were last reported, by flow.
#[derive(Default)]
pub struct Traffic(BTreeMap<u64, (u64, u64)>);

impl Traffic {
    pub fn report(&mut self, header: &Header, batch: &mut Batch) {
        for (flow, (bytes_out, bytes_in)) in std::mem::take(&mut self.0) {
            batch.push(header, What::Traffic { flow, bytes_out, bytes_in, closed: false });
        }
    }
}

#[derive(Clone, Copy)]
struct Flow {
    id: u64,
    outgoing: bool,
    established: bool,
}

pub struct Flows {
    /// By the hash of a socket and its peer.
    flows: Recent<u64, Flow>,
    /// A flow, a process and an `errno` that have had their row.
    reported: Recent<(u64, u64, u32), ()>,
    hasher: RandomState,
}

/// The far end of one use of a socket.
#[derive(Hash)]
struct Peer {
    endpoint: Endpoint,
    unix_name: Option<Vec<u8>>,
}

impl Flows {
    pub fn new() -> Self {
        Self {
            flows: Recent::new(REMEMBERED),
            reported: Recent::new(REMEMBERED),
            hasher: RandomState::new(),
        }
    }

    /// Gives the flow, unless it has closed.
    pub fn observe(
        &mut self,
        header: &Header,
        socket: &Socket,
        fields: Fields,
        traffic: &mut Traffic,
        batch: &mut Batch,
    ) -> Option<u64> {
        let op = match socket.op {
            socket_op::CONNECT => SocketOp::Connect,
            socket_op::ACCEPT => SocketOp::Accept,
            socket_op::SEND => SocketOp::Send,
            socket_op::RECEIVE => SocketOp::Receive,
            _ => {
                self.close(header, socket, traffic, batch);
                return None;
            }
        };
        let (protocol, errno) = (addresses::protocol(socket), errno_of(socket.result));
        let peer = peer(socket, op, fields)?;
        let key = self.key(socket, &peer);
        let known = self.flows.get(&key).copied();
        let begins = matches!(op, SocketOp::Connect | SocketOp::Accept);
        let flow = match known {
            Some(flow) if !begins => flow,
            _ => Flow {
                // Each attempt is a flow of its own, also on a socket that has tried before.
                id: known.map_or(key, |earlier| self.hasher.hash_one((earlier.id, header.ts))),
                outgoing: match op {
                    SocketOp::Connect | SocketOp::Accept => op == SocketOp::Connect,
                    _ if protocol == Protocol::Unix && is_stream(socket) => {
                        peer.unix_name.is_some()
                    }
                    _ if protocol == Protocol::Tcp => {
                        let [own, peer] = [socket.local_port, socket.remote_port].map(u16::from_be);
                        seems_outgoing(own, peer).unwrap_or(op == SocketOp::Send)
                    }
                    _ => op == SocketOp::Send,
                },
                established: errno == 0,
            },
        };
        if known.is_none_or(|known| begins && (errno == 0 || !known.established)) {
            self.flows.insert(key, flow);
        }
        let user = (flow.id, header.process, errno);
        if self.reported.get(&user).is_none() {
            self.reported.insert(user, ());
            let own_name =
                fields.get(tag::UNIX_LOCAL).and_then(|name| addresses::unix_name(name.bytes));
            let socket_path = if flow.outgoing { peer.unix_name } else { own_name };
            let connection = Connection {
                flow: flow.id,
                op,
                outgoing: flow.outgoing,
                protocol,
                local: addresses::ends(socket).0,
                remote: peer.endpoint,
                socket_path: socket_path.as_deref().map(Bytes),
                errno,
            };
            batch.push(header, What::Connection(connection));
        }
        if !begins && socket.result > 0 {
            let (bytes_out, bytes_in) = traffic.0.entry(flow.id).or_default();
            *(if op == SocketOp::Send { bytes_out } else { bytes_in }) += socket.result as u64;
        }
        Some(flow.id)
    }

    fn key(&self, socket: &Socket, peer: &Peer) -> u64 {
        match is_stream(socket) {
            true => self.hasher.hash_one(socket.inode),
            false => self.hasher.hash_one((socket.inode, peer)),
        }
    }

    fn close(
        &mut self,
        header: &Header,
        socket: &Socket,
        traffic: &mut Traffic,
        batch: &mut Batch,
    ) {
        if let Some(flow) = self.flows.remove(&self.hasher.hash_one(socket.inode))
            && flow.established
        {
            let (bytes_out, bytes_in) = traffic.0.remove(&flow.id).unwrap_or_default();
            batch.push(header, What::Traffic { flow: flow.id, bytes_out, bytes_in, closed: true });
        }
    }
}

fn is_stream(socket: &Socket) -> bool {
    matches!(socket.kind.into(), libc::SOCK_STREAM | libc::SOCK_SEQPACKET)
}

/// `None` when the use reached for nobody, or for somebody unknown.
fn peer(socket: &Socket, op: SocketOp, fields: Fields) -> Option<Peer> {
    let given = fields.get(tag::ADDRESS).map(|address| address.bytes);
    let failed = socket.result < 0;
    let trusts_socket = match op {
        // This undoes an earlier connect.
        SocketOp::Connect if given.and_then(addresses::family) == Some(libc::AF_UNSPEC) => {
            return None;
        }
        SocketOp::Connect | SocketOp::Accept => !failed,
        // A stream ignores the address, or it is a fast open, which has its own record.
        _ if is_stream(socket) && failed => return None,
        _ => is_stream(socket),
    };
    let protocol = addresses::protocol(socket);
    let of_socket = Peer {
        endpoint: addresses::ends(socket).1,
        unix_name: fields.get(tag::UNIX_PEER).and_then(|name| addresses::unix_name(name.bytes)),
    };
    let of_caller = given.map(|sockaddr| match protocol {
        Protocol::Unix => {
            Peer { endpoint: Endpoint::default(), unix_name: addresses::unix_name(sockaddr) }
        }
        _ => Peer {
            endpoint: addresses::endpoint(socket, sockaddr).unwrap_or_default(),
            unix_name: None,
        },
    });
    let is_known = |peer: &Peer| peer.endpoint != Endpoint::default() || peer.unix_name.is_some();
    let peer = match of_caller.filter(is_known) {
        Some(peer) if !(trusts_socket && is_known(&of_socket)) => peer,
        _ => of_socket,
    };
    let has_addresses = !matches!(protocol, Protocol::Packet | Protocol::Vsock | Protocol::Other);
    let from_anyone =
        op == SocketOp::Receive && !is_stream(socket) && has_addresses && !is_known(&peer);
    (!from_anyone).then_some(peer)
}
