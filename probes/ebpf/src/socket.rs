//! Connections and the bytes on them.
//!
//! An outgoing TCP attempt is followed through its socket's states, so it gives one record with
//! its real outcome whether it blocked, did not block, or came from io_uring or a fast-open send.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use porthole_abi::kernel::{
    Action, Socket, VECTORED, class, counter, kind, socket_op, stream, tag,
};

use crate::kernel::{
    CONTINUE, at, file_of, follow, read, read_into, read_user, read_user_pointer, repeat,
};
use crate::maps::{PEERS, SOCKETS, count, entry, load};
use crate::record::{Memory, Program, Scratch};
use crate::{payload, process};

const S_IFMT: u16 = 0o170000;
const S_IFIFO: u16 = 0o010000;
const S_IFSOCK: u16 = 0o140000;
const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const AF_NETLINK: u16 = 16;
const SOCK_STREAM: u16 = 1;
const IPPROTO_TCP: u16 = 6;
const IPPROTO_MPTCP: u16 = 262;
const TCP_ESTABLISHED: i32 = 1;
const TCP_SYN_SENT: i32 = 2;
const TCP_CLOSE: i32 = 7;
const EINTR: i64 = 4;
const EAGAIN: i64 = 11;
const EISCONN: i64 = 106;
const EALREADY: i64 = 114;
const EINPROGRESS: i64 = 115;
const ECONNABORTED: i32 = 103;
const ECONNREFUSED: i32 = 111;
const ECANCELED: i32 = 125;
const ERESTARTSYS: i64 = 512;
const MSG_PEEK: u64 = 2;
const MSG_TRUNC: u64 = 0x20;
const MSG_ERRQUEUE: u64 = 0x2000;
const MESSAGES_LIMIT: i64 = 1024;

#[repr(C)]
pub struct Tracked {
    process: u64,
    inode: u64,
    pid: u32,
    attempt: Attempt,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Attempt {
    Settled,
    Pending,
    /// It failed and is recorded, but `connect` has not yet returned the error.
    FailureUnread,
}

/// One use of a socket, before it is recorded.
#[repr(C)]
pub struct Transfer {
    pub sock: u64,
    /// The `sockaddr` that the caller gave, if `address_length` is not 0.
    pub address: u64,
    pub address_length: u32,
    pub memory: Memory,
    pub op: u32,
    pub result: i64,
    /// Whether the bytes are in the caller's buffers.
    is_seen: u16,
    /// Whether `header` is one of an array.
    has_many: u16,
    /// The next `msghdr`, or 0.
    header: u64,
    inode: u64,
}

/// The `struct sock` behind a file, or 0.
#[inline(never)]
pub fn sock_of(file: u64) -> u64 {
    if file == 0 || read::<u16>(follow!(file, file_inode) + at!(inode_mode)) & S_IFMT != S_IFSOCK {
        return 0;
    }
    follow!(file, file_private, socket_sock)
}

#[inline(always)]
pub fn is_tcp(sock: u64) -> bool {
    matches!(read(sock + at!(sock_family)), AF_INET | AF_INET6)
        && read::<u16>(sock + at!(sock_type)) == SOCK_STREAM
        && matches!(read(sock + at!(sock_protocol)), IPPROTO_TCP | IPPROTO_MPTCP)
}

#[inline(always)]
fn inode_of(sock: u64) -> u64 {
    follow!(sock, sock_socket, socket_file, file_inode, inode_number)
}

#[inline(never)]
pub fn returned(scratch: &mut Scratch, action: &Action) {
    let (class, result) = (action.class, scratch.result);
    let name = scratch.arg(action.name);
    if result <= 0 && name == 0 && class != class::ACCEPT {
        return;
    }
    if class == class::SPLICE {
        let source = sock_of(file_of(scratch.arg(action.second_fd) as u32));
        scratch.set_transfer(source, socket_op::RECEIVE, result);
        report(scratch);
    } else if scratch.arg(action.second_fd) & (MSG_PEEK | MSG_ERRQUEUE) != 0 {
        return;
    }
    let fd = if class == class::ACCEPT { result as u32 } else { scratch.arg(action.fd) as u32 };
    let file = file_of(fd);
    let (sock, inode) = (sock_of(file), follow!(file, file_inode));
    let has_buffers = (class::SEND..class::SPLICE).contains(&class);
    if sock == 0 && !(has_buffers && read::<u16>(inode + at!(inode_mode)) & S_IFMT == S_IFIFO) {
        return;
    }
    scratch.set_transfer(sock, op_of(class), result);
    scratch.transfer.inode = follow!(inode, inode_number);
    // With this flag, the result is no count of what the buffers hold.
    scratch.transfer.is_seen =
        (has_buffers && scratch.arg(action.second_fd) & MSG_TRUNC == 0).into();
    scratch.copying.compat = scratch.compat;
    (scratch.transfer.header, scratch.transfer.has_many) = (0, 0);
    let mut messages = 1;
    match class {
        class::SEND_MESSAGE..=class::RECEIVE_MESSAGES => {
            scratch.transfer.header = name;
            if class >= class::SEND_MESSAGES && result > 0 {
                (scratch.transfer.has_many, messages) = (1, result.min(MESSAGES_LIMIT) as u32);
            }
        }
        _ if action.op == VECTORED => scratch.copying.of_vector(scratch.args[1], result as u64),
        _ => {
            scratch.copying.of_buffer(scratch.args[1], result as u64);
            let length = scratch.arg(action.second_name);
            scratch.transfer.address = name;
            scratch.transfer.address_length = match class {
                _ if name == 0 => 0,
                class::RECEIVE => read_user(length),
                _ => length as u32,
            };
        }
    }
    repeat(messages, scratch, report_next_message);
}

#[inline(always)]
pub fn op_of(class: u8) -> u32 {
    match class {
        class::CONNECT => socket_op::CONNECT,
        class::ACCEPT => socket_op::ACCEPT,
        class::RECEIVE | class::RECEIVE_MESSAGE | class::RECEIVE_MESSAGES => socket_op::RECEIVE,
        _ => socket_op::SEND,
    }
}

extern "C" fn report_next_message(_: u64, scratch: &mut &mut Scratch) -> u64 {
    let scratch = &mut **scratch;
    let (header, compat) = (scratch.transfer.header, load(&scratch.compat) != 0);
    if header != 0 {
        // An `mmsghdr` is a `msghdr` of seven words, and then the bytes moved.
        let word = if compat { 4 } else { 8 };
        scratch.transfer.header += 8 * word;
        if scratch.transfer.has_many != 0 {
            scratch.transfer.result = read_user::<u32>(header + 7 * word).into();
        }
        scratch.copying.of_vector(
            read_user_pointer(header + 2 * word, compat),
            scratch.transfer.result as u64,
        );
        scratch.address_from_header(header);
    }
    let is_connection = report(scratch);
    let Transfer { sock, inode, op, result, is_seen, .. } = scratch.transfer;
    if is_seen == 0 || result <= 0 {
        return CONTINUE;
    }
    let (kind, inode) = match (is_connection, op) {
        (true, _) => (stream::NET, inode),
        _ if sock == 0 => (stream::PIPE, inode),
        _ if read::<u16>(sock + at!(sock_family)) != AF_UNIX => return CONTINUE,
        (_, socket_op::SEND) => (stream::PIPE, inode_of(follow!(sock, unix_peer))),
        _ => (stream::PIPE, inode),
    };
    payload::moved(scratch, kind, inode);
    CONTINUE
}

/// Records `scratch.transfer`, if it says anything new, and says whether it did.
#[inline(never)]
pub fn report(scratch: &mut Scratch) -> bool {
    let Transfer { sock, op, result, address_length, .. } = scratch.transfer;
    if sock == 0 {
        return false;
    }
    let worth_a_record = match op {
        socket_op::CONNECT => !is_tcp(sock) || failed_before_handshake(sock, result),
        socket_op::SEND if address_length != 0 => result != -EAGAIN && result != -ERESTARTSYS,
        socket_op::RECEIVE if address_length != 0 => result >= 0,
        socket_op::ACCEPT => true,
        _ => result > 0,
    };
    if !worth_a_record {
        return false;
    }
    let socket = describe(scratch, inode_of(sock));
    if socket.family == AF_NETLINK {
        return false;
    }
    let bare = scratch.length;
    if socket.family == AF_UNIX {
        unix_name(scratch, tag::UNIX_LOCAL, sock);
        unix_name(scratch, tag::UNIX_PEER, follow!(sock, unix_peer));
    }
    let Transfer { address, address_length, memory, op, .. } = scratch.transfer;
    if address_length != 0 {
        scratch.address(tag::ADDRESS, memory, address, address_length);
    }
    // A socket pair has no name at either end, and is no more a connection than a pipe is.
    if socket.family == AF_UNIX && scratch.length == bare {
        return false;
    }
    if op == socket_op::ACCEPT && is_tcp(sock) {
        track(sock, scratch.process, scratch.pid, Attempt::Settled);
    }
    if op <= socket_op::ACCEPT || is_new_peer(scratch, socket.inode) {
        scratch.send_vital(counter::LOST_CONNECTIONS);
    } else {
        scratch.send_bulk(counter::LOST_TRAFFIC);
    }
    true
}

/// Whether a TCP `connect` gave an error that its socket's states did not, and will not, show.
#[inline(always)]
fn failed_before_handshake(sock: u64, result: i64) -> bool {
    if matches!(
        -result,
        0 | EINTR | EISCONN | EALREADY | EINPROGRESS | ERESTARTSYS | ECANCELED_REQUEST
    ) {
        return false;
    }
    match entry(SOCKETS.get_ptr_mut(sock)) {
        Some(tracked) if tracked.attempt == Attempt::FailureUnread => {
            tracked.attempt = Attempt::Settled;
            false
        }
        _ => true,
    }
}

/// Cancelling an io_uring connect leaves its handshake running.
const ECANCELED_REQUEST: i64 = ECANCELED as i64;

/// Whether this is likely the process's first datagram to this address from this socket.
#[inline(always)]
fn is_new_peer(scratch: &Scratch, inode: u64) -> bool {
    let Transfer { address, address_length, op, .. } = scratch.transfer;
    if op != socket_op::SEND || address_length == 0 {
        return false;
    }
    // The family, port and IPv4 address; and the end of an IPv6 one.
    let tail = if address_length >= 24 { read_user::<u64>(address + 16) } else { 0 };
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let key = mix(mix(mix(inode, read_user(address)), tail), scratch.process);
    PEERS.get_ptr(key).is_none() && PEERS.insert(key, 0, 0).is_ok()
}

#[inline(always)]
fn unix_name(scratch: &mut Scratch, tag: u8, sock: u64) {
    let address = if sock == 0 { 0 } else { follow!(sock, unix_address) };
    if address != 0 {
        let length = read(address + at!(unix_address_length));
        scratch.address(tag, Memory::Kernel, address + at!(unix_address_name), length);
    }
}

/// Starts a `SOCKET` record for `scratch.transfer`.
#[inline(always)]
fn describe(scratch: &mut Scratch, inode: u64) -> &'static mut Socket {
    let sock = scratch.transfer.sock;
    let socket: &mut Socket = scratch.begin(kind::SOCKET);
    socket.inode = inode;
    socket.op = scratch.transfer.op;
    socket.is_seen = scratch.transfer.is_seen;
    socket.result = scratch.transfer.result;
    socket.family = read(sock + at!(sock_family));
    socket.kind = read(sock + at!(sock_type));
    socket.protocol = read(sock + at!(sock_protocol));
    socket.local_port = read(sock + at!(sock_local_port));
    socket.remote_port = read(sock + at!(sock_remote_port));
    let (local, remote) = match socket.family {
        AF_INET6 => (at!(sock_local_v6), at!(sock_remote_v6)),
        _ => (at!(sock_local_v4), at!(sock_remote_v4)),
    };
    read_into(&mut socket.local, sock + local);
    read_into(&mut socket.remote, sock + remote);
    socket
}

#[inline(always)]
fn track(sock: u64, process: u64, pid: u32, attempt: Attempt) {
    let tracked = Tracked { process, inode: inode_of(sock), pid, attempt };
    if SOCKETS.insert(sock, tracked, 0).is_err() && attempt == Attempt::Pending {
        count(counter::SOCKET_TABLE_FULL);
    }
}

/// Records something that happened to a tracked socket, outside any call of its owner's.
#[inline(always)]
fn report_tracked(program: Program, sock: u64, tracked: &Tracked, op: u32, result: i64) {
    let Some(scratch) = Scratch::of(program as u32) else { return };
    scratch.process = tracked.process;
    scratch.pid = tracked.pid;
    scratch.set_transfer(sock, op, result);
    describe(scratch, tracked.inode);
    match op {
        socket_op::CONNECT => scratch.send_vital(counter::LOST_CONNECTIONS),
        _ => scratch.send_bulk(counter::LOST_TRAFFIC),
    }
}

#[btf_tracepoint(function = "inet_sock_set_state")]
pub fn on_tcp_state(context: BtfTracePointContext) -> i32 {
    let (sock, state): (u64, i32) = (context.arg(0), context.arg(2));
    if state == TCP_SYN_SENT {
        // MPTCP's own socket has states too, but each of its TCP subflows tells the story.
        if let Some(process) = process::current()
            && read::<u16>(sock + at!(sock_protocol)) == IPPROTO_TCP
        {
            track(sock, process.serial, process.pid, Attempt::Pending);
        }
        return 0;
    }
    if state != TCP_ESTABLISHED && state != TCP_CLOSE {
        return 0;
    }
    let Some(tracked) = entry(SOCKETS.get_ptr_mut(sock)) else { return 0 };
    if tracked.attempt != Attempt::Pending {
        return 0;
    }
    tracked.attempt = Attempt::Settled;
    let errno = match read::<i32>(sock + at!(sock_error)) {
        _ if state == TCP_ESTABLISHED => 0,
        0 if read::<u32>(sock + at!(sock_queued)) != 0 => ECANCELED,
        // No SYN was sent, so `connect` itself is failing, and will return the reason.
        0 if read::<u32>(sock + at!(tcp_segments_out)) == 0 => return 0,
        // It failed, and another processor has taken the error already. Only a reset is a segment.
        0 if read::<u32>(sock + at!(tcp_segments_in)) != 0 => ECONNREFUSED,
        0 => ECONNABORTED,
        errno => {
            tracked.attempt = Attempt::FailureUnread;
            errno
        }
    };
    report_tracked(Program::TcpState, sock, tracked, socket_op::CONNECT, (-errno).into());
    0
}

#[btf_tracepoint(function = "tcp_destroy_sock")]
pub fn on_tcp_destroyed(context: BtfTracePointContext) -> i32 {
    let sock: u64 = context.arg(0);
    if let Some(tracked) = entry(SOCKETS.get_ptr_mut(sock)) {
        report_tracked(Program::TcpDestroyed, sock, tracked, socket_op::CLOSED, 0);
        let _ = SOCKETS.remove(sock);
    }
    0
}

impl Scratch {
    #[inline(always)]
    pub fn set_transfer(&mut self, sock: u64, op: u32, result: i64) {
        self.transfer.sock = sock;
        self.transfer.op = op;
        self.transfer.result = result;
        self.transfer.memory = Memory::User;
        self.transfer.address_length = 0;
        self.transfer.is_seen = 0;
    }

    /// Takes the address from a `msghdr`, which begins with its pointer and its length.
    #[inline(always)]
    pub fn address_from_header(&mut self, header: u64) {
        let compat = load(&self.compat) != 0;
        self.transfer.address = read_user_pointer(header, compat);
        self.transfer.address_length = match self.transfer.address {
            0 => 0,
            _ => read_user(header + if compat { 4 } else { 8 }),
        };
    }
}
