//! Bytes that the workload moved, and what it opened to read.

use porthole_abi::kernel::{self, Header, Socket, socket_op, stream};
use porthole_abi::recent::Recent;
use porthole_abi::wire::{Bytes, Capture, Channel, GapKind, What};

use super::files::Touched;
use super::packages::Packages;
use super::reads::Reads;
use super::tls::{Handshakes, Libraries};
use super::{Batch, unwatched};
use crate::freezer::Freezer;
use crate::load::Probes;

pub struct Content<'a> {
    /// For each socket, by inode: the flow of its last use, and whether that speaks TLS.
    sockets: Recent<u64, (u64, bool)>,
    handshakes: Handshakes,
    reads: Reads<'a>,
    pub libraries: Option<Libraries<'a>>,
    pub packages: Option<Packages>,
    wants_net: bool,
    wants_tls: bool,
    /// The last process that had plaintext of no known flow.
    last_stray: u64,
}

impl<'a> Content<'a> {
    pub fn new(probes: &'a Probes, capture: &Capture, freezer: &'a Freezer) -> Self {
        Self {
            sockets: Recent::new(1 << 14),
            handshakes: Handshakes::new(),
            reads: Reads::new(&probes.writes, capture),
            libraries: capture.tls.then(|| Libraries::new(probes, freezer)),
            packages: capture.packages.then(Packages::new),
            wants_net: capture.net,
            wants_tls: capture.tls,
            last_stray: 0,
        }
    }

    /// Probes that a library has are kept, and what they copy is passed over.
    pub fn retune(&mut self, probes: &'a Probes, capture: &Capture) {
        self.reads = Reads::new(&probes.writes, capture);
        (self.wants_net, self.wants_tls) = (capture.net, capture.tls);
    }

    pub fn touched(&mut self, header: &Header, touched: Option<Touched>, batch: &mut Batch) {
        let Some(touched) = &touched else { return };
        self.libraries.iter_mut().for_each(|it| it.opened(header, touched, batch));
        self.reads.observe(header, touched, batch);
        self.packages.iter_mut().for_each(|it| it.observe(header, touched, batch));
    }

    pub fn socket_used(&mut self, header: &Header, socket: &Socket, flow: u64, batch: &mut Batch) {
        let is_encrypted = self.sockets.get(&socket.inode) == Some(&(flow, true));
        self.sockets.insert(socket.inode, (flow, is_encrypted));
        if self.wants_net
            && socket.op >= socket_op::SEND
            && socket.result > 0
            && socket.is_seen == 0
            && !is_encrypted
        {
            let (outgoing, missing) = (socket.op == socket_op::SEND, socket.result as u64);
            batch.push(
                header,
                What::Content { channel: Channel::Net(flow), outgoing, bytes: Bytes(&[]), missing },
            );
        }
    }

    pub fn moved(
        &mut self,
        header: &Header,
        content: &kernel::Content,
        bytes: &[u8],
        batch: &mut Batch,
    ) {
        let channel = match (content.stream, self.sockets.get_mut(&content.channel)) {
            (stream::PIPE, _) => Channel::Pipe(content.channel),
            (stream::ENVIRONMENT, _) => Channel::Environment,
            (stream::TLS, _) if !self.wants_tls => return,
            (stream::TLS, _) => match self.handshakes.flow_of(header, content, bytes) {
                Some(flow) => Channel::Tls(flow),
                None if std::mem::replace(&mut self.last_stray, header.process)
                    == header.process =>
                {
                    return;
                }
                None => {
                    return batch.push(
                        header,
                        unwatched("io", "TLS plaintext is of no connection that was seen"),
                    );
                }
            },
            (stream::NET, Some((flow, false))) => Channel::Net(*flow),
            (stream::HELLO, Some((flow, is_encrypted))) => {
                *is_encrypted = true;
                self.handshakes.hello(header, content, *flow);
                let Some(libraries) = &self.libraries else { return };
                batch.push(header, What::Encrypted { flow: *flow });
                if header.ts < libraries.watched_since {
                    let reason = "a TLS connection began before its library had probes, so its start may be unread";
                    let until = Some(libraries.watched_since);
                    batch.push(
                        header,
                        What::Gap { kind: GapKind::Cut, source: "io", reason, lost: None, until },
                    );
                }
                return;
            }
            _ => return,
        };
        let (outgoing, missing) = (content.is_outgoing != 0, content.missing);
        batch.push(header, What::Content { channel, outgoing, bytes: Bytes(bytes), missing });
    }
}
