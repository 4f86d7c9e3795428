//! Which of the bytes on sockets and pipes are worth copying.

use porthole_abi::kernel::{socket_op, stream};

use crate::content::{Copying, is_wanted};
use crate::kernel::read_user;
use crate::maps::{CHANNELS, HELLOS, entry, load};
use crate::record::Scratch;

/// How much is copied of what one side sends before the other speaks.
const TURN_LIMIT: u64 = 64 << 20;
/// A TLS record's header, for a handshake.
const HEADER_BYTES: u64 = 5;
const HANDSHAKE: [u8; 2] = [0x16, 0x03];
const CLIENT_HELLO: u8 = 1;
/// Where a hello's random number is, past the four bytes that may be a time.
const RANDOM_OFFSET: u64 = 6 + 8;

#[repr(C)]
pub struct Channel {
    turn: u64,
    is_outgoing: u32,
    state: u32,
}

const PLAIN: u32 = 0;
/// A server reads a record's header by itself.
const AFTER_HEADER: u32 = 1;
const ENCRYPTED: u32 = 2;

#[inline(always)]
fn channel(inode: u64, may_be_new: bool) -> Option<&'static mut Channel> {
    if may_be_new && CHANNELS.get_ptr(inode).is_none() {
        let _ = CHANNELS.insert(inode, Channel { turn: 0, is_outgoing: 0, state: PLAIN }, 0);
    }
    entry(CHANNELS.get_ptr_mut(inode))
}

/// `scratch.copying` says where the bytes are.
#[inline(never)]
pub fn moved(scratch: &mut Scratch, kind: u16, inode: u64) {
    let is_outgoing = scratch.transfer.op == socket_op::SEND;
    let copying = &mut scratch.copying;
    (copying.process, copying.pid) = (scratch.process, scratch.pid);
    copying.begin(kind, inode, is_outgoing);
    let channel = match kind {
        stream::PIPE if is_wanted(stream::PIPE) => followed_pipe(copying),
        stream::NET if is_wanted(stream::HELLO) => plain_socket(copying),
        _ => None,
    };
    let Some(channel) = channel else { return };
    let direction = u32::from(load(&copying.about.is_outgoing));
    if channel.is_outgoing != direction && load(&copying.about.stream) == stream::NET {
        (channel.is_outgoing, channel.turn) = (direction, 0);
    }
    let before = channel.turn;
    channel.turn += copying.left;
    if before > TURN_LIMIT {
        return;
    }
    if channel.turn > TURN_LIMIT {
        (copying.span, copying.vector) = (0, 0);
    }
    copying.send();
}

/// A pipe is followed from the first time that something like JSON-RPC begins a read or a write.
#[inline(always)]
fn followed_pipe(copying: &Copying) -> Option<&'static mut Channel> {
    let start = read_user::<u64>(copying.cursor);
    let start = if start as u8 == b'[' { start >> 8 } else { start };
    let is_message = start as u16 == u16::from_le_bytes(*b"{\"")
        && matches!(
            &((start >> 16) as u32).to_le_bytes(),
            b"json" | b"meth" | b"id\":" | b"para" | b"resu" | b"erro"
        );
    let channel = channel(copying.about.channel, is_message)?;
    if is_message {
        channel.turn = 0;
    }
    Some(channel)
}

/// From its hello on, a socket carries ciphertext, and the probes on TLS libraries take over.
#[inline(always)]
fn plain_socket(copying: &mut Copying) -> Option<&'static mut Channel> {
    let channel = channel(copying.about.channel, true).filter(|it| it.state != ENCRYPTED)?;
    let start = read_user::<u64>(copying.cursor).to_le_bytes();
    let has_header = start[0] == HANDSHAKE[0] && start[1] == HANDSHAKE[1];
    let hello = match channel.state {
        _ if has_header && copying.left == HEADER_BYTES => {
            channel.state = AFTER_HEADER;
            return None;
        }
        AFTER_HEADER if start[0] == CLIENT_HELLO => copying.cursor,
        _ if has_header && start[5] == CLIENT_HELLO && start[6] == 0 => {
            copying.cursor + HEADER_BYTES
        }
        _ => {
            channel.state = PLAIN;
            return Some(channel).filter(|_| is_wanted(stream::NET));
        }
    };
    channel.state = ENCRYPTED;
    (copying.about.stream, copying.about.object, copying.left) =
        (stream::HELLO, read_user(hello + RANDOM_OFFSET), 0);
    let _ = HELLOS.insert(copying.about.object, 0, 0);
    copying.send_none();
    None
}
