//! Joins one of the guest's TCP connections to a socket of the host's. The guest's handshake waits
//! for the host's, so a connect fails in the guest as it does outside.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use mio::net::TcpStream;
use porthole_abi::kernel::tap::{FROM_GUEST, TO_GUEST};
use smoltcp::socket::tcp::State;

use super::link::Outlet;
use super::terminal::Terminal;
use crate::dns;
use crate::hello::{self, Hello};
use crate::judge::{Flow, Judge};
use crate::lookups::Course;
use crate::packet::Packet;

/// How much is taken at once from either side, while it must be looked at.
const PIECE: usize = 32 << 10;

pub struct Connection {
    pub flow: Flow,
    /// The sequence number of the guest's SYN.
    pub first: u32,
    syn: Vec<u8>,
    is_gateways: bool,
    terminal: Option<Terminal>,
    relay: Relay,
}

struct Relay {
    peer: TcpStream,
    filter: Filter,
    /// Bytes that have been through the filter.
    to_peer: Vec<u8>,
    to_guest: Vec<u8>,
    has_shut_down: bool,
    has_peer_ended: bool,
    /// The guest gets what the peer had sent, and then a reset.
    has_peer_failed: bool,
}

enum Filter {
    Hello { start: Vec<u8>, passed: usize },
    Dns { asked: Vec<u8>, answered: Vec<u8> },
    None,
}

/// `None` if it would have to wait.
fn ready(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

/// As a socket's buffer wants it: with how many bytes were moved.
fn counted(result: io::Result<usize>) -> (usize, io::Result<usize>) {
    (*result.as_ref().unwrap_or(&0), result)
}

impl Connection {
    pub fn new(flow: Flow, syn: &Packet, first: u32, peer: TcpStream, is_gateways: bool) -> Self {
        let filter = match flow.is_dns() {
            true => Filter::Dns { asked: Vec::new(), answered: Vec::new() },
            false if is_gateways => Filter::None,
            false => Filter::Hello { start: Vec::new(), passed: 0 },
        };
        let relay = Relay {
            peer,
            filter,
            to_peer: Vec::new(),
            to_guest: Vec::new(),
            has_shut_down: false,
            has_peer_ended: false,
            has_peer_failed: false,
        };
        Self { flow, first, syn: syn.ip.to_vec(), is_gateways, terminal: None, relay }
    }

    pub fn receive(&mut self, packet: &Packet, outlet: &mut Outlet) {
        self.terminal.iter_mut().for_each(|terminal| terminal.receive(packet.ip, outlet));
    }

    pub fn is_due(&mut self) -> bool {
        self.terminal.as_mut().is_some_and(Terminal::is_due)
    }

    pub fn is_delivering(&self) -> bool {
        !self.relay.to_peer.is_empty() || self.terminal.as_ref().is_some_and(|it| it.unread() > 0)
    }

    /// Moves what can be moved, and says whether the connection lives on.
    pub fn pump(&mut self, judge: &mut Judge, outlet: &mut Outlet) -> bool {
        if self.terminal.is_none() && !self.connect(judge, outlet) {
            return !self.flow.is_settled;
        }
        let (Some(terminal), relay) = (&mut self.terminal, &mut self.relay) else { return false };
        let moved = match relay.outward(terminal, &mut self.flow, judge) {
            Err(error) if error.raw_os_error().is_none() => Err(error),
            sent => {
                relay.has_peer_failed |= sent.is_err();
                relay.inward(terminal, &mut self.flow, judge)
            }
        };
        if moved.is_err() {
            terminal.socket().abort();
        }
        terminal.transmit(outlet);
        let has_ended =
            matches!(terminal.socket().state(), State::Closed | State::TimeWait | State::Listen);
        // Its last packet may have had no room yet.
        !has_ended
            || outlet.is_congested()
            || (moved.is_ok() && !self.relay.has_peer_failed && self.is_delivering())
    }

    fn connect(&mut self, judge: &mut Judge, outlet: &mut Outlet) -> bool {
        let mut peer = &self.relay.peer;
        let errno = match peer.take_error().ok().flatten().and_then(|error| error.raw_os_error()) {
            _ if self.is_gateways => match ready(peer.read(&mut [0])) {
                Ok(None) => return false,
                Ok(Some(1)) => 0,
                _ => libc::ECONNREFUSED,
            },
            // It was accepted first.
            Some(libc::ECONNRESET | libc::EPIPE) => {
                self.relay.has_peer_failed = true;
                0
            }
            Some(errno) => errno,
            None if peer.peer_addr().is_ok() => 0,
            None => return false,
        };
        judge.settle(&mut self.flow, errno);
        let _ = peer.set_nodelay(true);
        self.terminal = (errno == 0).then(|| Terminal::new(self.flow.ends(), outlet)).flatten();
        match &mut self.terminal {
            Some(terminal) => terminal.receive(&self.syn, outlet),
            None => outlet.send(Packet::parse(&self.syn).and_then(|syn| syn.refusal())),
        }
        self.terminal.is_some()
    }
}

impl Drop for Relay {
    /// A peer must not take a stream that was cut short for a whole one.
    fn drop(&mut self) {
        if !self.has_shut_down {
            let _ = socket2::SockRef::from(&self.peer).set_linger(Some(Duration::ZERO));
        }
    }
}

impl Relay {
    fn outward(
        &mut self,
        terminal: &mut Terminal,
        flow: &mut Flow,
        judge: &mut Judge,
    ) -> io::Result<()> {
        let socket = terminal.socket();
        loop {
            let written = if !self.to_peer.is_empty() {
                let written = ready(self.peer.write(&self.to_peer))?;
                written.inspect(|&length| drop(self.to_peer.drain(..length)))
            } else if !socket.can_recv() || self.to_guest.len() > PIECE {
                break;
            } else if matches!(self.filter, Filter::None) {
                ready(
                    socket
                        .recv(|bytes| counted(self.peer.write(bytes)))
                        .map_err(io::Error::other)?,
                )?
            } else {
                let piece = socket.recv(|bytes| {
                    (bytes.len().min(PIECE), bytes[..bytes.len().min(PIECE)].to_vec())
                });
                self.inspect(&piece.map_err(io::Error::other)?, flow, judge)?;
                Some(0)
            };
            let Some(length) = written else { return Ok(()) };
            flow.bytes[FROM_GUEST] += length as u64;
        }
        let has_finished = matches!(
            socket.state(),
            State::CloseWait | State::LastAck | State::Closing | State::TimeWait
        );
        if has_finished && !socket.can_recv() && !std::mem::replace(&mut self.has_shut_down, true) {
            let _ = self.peer.shutdown(Shutdown::Write);
        }
        Ok(())
    }

    fn inspect(&mut self, piece: &[u8], flow: &Flow, judge: &mut Judge) -> io::Result<()> {
        let refused = || io::Error::from(ErrorKind::PermissionDenied);
        match &mut self.filter {
            Filter::Hello { start, passed } => {
                start.extend(piece);
                let hello = hello::read(start);
                let is_known = hello != Hello::Incomplete;
                if is_known && judge.is_wrong(flow, hello) {
                    return Err(refused());
                }
                // One byte may be all that another protocol has to say.
                if is_known || start.len() == 1 || !flow.is_by_name || judge.is_auditing() {
                    self.to_peer.extend(&start[std::mem::replace(passed, start.len())..]);
                }
                if is_known {
                    self.filter = Filter::None;
                }
            }
            Filter::Dns { asked, .. } => {
                asked.extend(piece);
                while let Some(message) = dns::unframed(asked) {
                    match judge.ask(flow, message) {
                        Course::Pass => self.to_peer.extend(dns::framed(message)),
                        Course::Reply(reply) => self.to_guest.extend(dns::framed(&reply)),
                        Course::Drop => return Err(refused()),
                    }
                    asked.drain(..2 + message.len());
                }
            }
            Filter::None => {}
        }
        Ok(())
    }

    fn inward(
        &mut self,
        terminal: &mut Terminal,
        flow: &mut Flow,
        judge: &mut Judge,
    ) -> io::Result<()> {
        let socket = terminal.socket();
        while socket.can_send() {
            let read = if !self.to_guest.is_empty() {
                let sent = socket.send_slice(&self.to_guest).map_err(io::Error::other)?;
                self.to_guest.drain(..sent);
                flow.bytes[TO_GUEST] += sent as u64;
                continue;
            } else if self.has_peer_ended && self.has_peer_failed {
                return if socket.send_queue() == 0 {
                    Err(ErrorKind::ConnectionReset.into())
                } else {
                    Ok(())
                };
            } else if self.has_peer_ended {
                socket.close();
                break;
            } else if let Filter::Dns { answered, .. } = &mut self.filter {
                let mut piece = [0; PIECE];
                let read = ready(self.peer.read(&mut piece))?;
                answered.extend(&piece[..read.unwrap_or(0)]);
                while let Some(message) = dns::unframed(answered) {
                    judge.hear(flow, message);
                    self.to_guest.extend(answered.drain(..2 + message.len()));
                }
                read
            } else {
                let read = ready(
                    socket.send(|room| counted(self.peer.read(room))).map_err(io::Error::other)?,
                );
                self.has_peer_failed |= read.is_err();
                let read = read.unwrap_or(Some(0));
                flow.bytes[TO_GUEST] += read.unwrap_or(0) as u64;
                read
            };
            match read {
                Some(length) => self.has_peer_ended = length == 0,
                None => break,
            }
        }
        // With both sides closed, there is nothing more to read.
        if self.has_peer_failed && !socket.may_send() {
            Err(ErrorKind::ConnectionReset.into())
        } else {
            Ok(())
        }
    }
}
