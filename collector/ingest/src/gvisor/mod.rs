//! Turns the packets of gVisor's remote trace sink into a sensor's events.

mod addresses;
mod calls;
mod dispatch;
mod execs;
mod files;
mod messages;
mod paths;
mod points;
mod processes;
mod sockets;
#[cfg(test)]
mod tests;

use porthole_abi::wire::{GapKind, What};
use prost::Message;

use execs::{Attempt, Execs};
use messages::{Call, Execve, Handshake, Head, Raw, kind};
pub use points::configuration;
use processes::{Actor, Processes};
use sockets::Sockets;

/// More than Linux lets one packet of a Unix socket hold.
pub const PACKET_LIMIT: usize = 5 << 20;
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 8;
/// A message that claims to be older than this is stamped with its arrival.
const DELAY_LIMIT_NS: u64 = 60_000_000_000;

const UNWATCHED: &[(&str, &str)] = &[
    ("io", "gVisor's trace has no content of files, pipes or connections"),
    ("execs", "gVisor gives no script's interpreter, and not where the first streams lead"),
    ("files", "gVisor gives a path only for open, chdir and chroot, and links are not followed"),
    ("connections", "gVisor's trace gives no traffic, and no peer of an unconnected datagram"),
    ("syscalls", "under gVisor only notable calls are recorded, and none is counted"),
    ("gvisor", "gVisor drops, and does not count, a message with a text that is not UTF-8"),
];
const UNSEEN_START: &str = "a process's start and program are not known: it is older than the \
    trace, or `runsc exec` started it";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the peer is not gVisor: its first packet is no handshake")]
    NotGvisor,
    #[error("gVisor speaks the unknown wire version {0}, and only version {VERSION} is read")]
    Version(u32),
    #[error("a packet from gVisor has a malformed header")]
    Header,
    #[error("a message from gVisor is malformed: {0}")]
    Malformed(#[from] prost::DecodeError),
    #[error("a message from gVisor names no process: use the configuration from `sensor export`")]
    NoProcess,
}

/// Checks the first packet, and gives the answer to send.
pub fn handshake(packet: &[u8]) -> Result<Vec<u8>, Error> {
    match Handshake::decode(packet).map_or(0, |theirs| theirs.version) {
        0 => Err(Error::NotGvisor),
        VERSION => Ok(Handshake { version: VERSION }.encode_to_vec()),
        version => Err(Error::Version(version)),
    }
}

/// What is remembered of one sandbox.
#[derive(Default)]
pub struct Trace {
    processes: Processes,
    execs: Execs,
    sockets: Sockets,
    has_begun: bool,
    dropped: u32,
    /// Only the threads of the sandbox's first process report their ends. This is the latest.
    first_end: Option<(Actor, i32)>,
}

impl Trace {
    /// Appends the events of one packet. `now` is the host's time in nanoseconds since 1970.
    /// After an error the trace goes on with the next packet.
    pub fn read(&mut self, packet: &[u8], now: u64, batch: &mut Vec<u8>) -> Result<(), Error> {
        self.tick(now, batch);
        let header: &[u8; HEADER_BYTES] = packet.first_chunk().ok_or(Error::Header)?;
        let size: usize = u16::from_le_bytes([header[0], header[1]]).into();
        let body = packet.get(size..).filter(|_| size >= HEADER_BYTES).ok_or(Error::Header)?;
        let kind = u16::from_le_bytes([header[2], header[3]]);
        self.count(u32::from_le_bytes([header[4], header[5], header[6], header[7]]), now, batch);
        // Later versions add kinds.
        if !(kind::CONTAINER_START..=kind::WRITE).contains(&kind) {
            return Ok(());
        }
        let context =
            Head::decode(body)?.context.filter(|it| it.pid != 0).ok_or(Error::NoProcess)?;
        let is_sane = now.checked_sub(context.time).is_some_and(|delay| delay < DELAY_LIMIT_NS);
        let ts = if is_sane { context.time } else { now };
        let is_starting = matches!(kind, kind::CONTAINER_START | kind::LOADED);
        let (process, is_new) = self.processes.of(&context, is_starting, ts, batch);
        let actor = Actor { ts, serial: process.serial, pid: context.pid, thread: context.thread };
        if is_new && !is_starting {
            actor.report(unwatched("execs", UNSEEN_START), batch);
        }
        if !matches!(kind, kind::LOADED | kind::EXECVE | kind::RAW) {
            self.execs.give_up(|it| it.is_thread(actor), batch);
        }
        // An exec by another thread ends the leader, and then takes its number.
        if (actor.pid, actor.thread) == (1, 1) {
            self.first_end = None;
        }
        if kind < kind::RAW {
            return self.lifecycle(kind, body, actor, &context, batch);
        }
        match (kind, Call::decode(body)?.outcome) {
            (kind::RAW, outcome) => self.raw(&Raw::decode(body)?, outcome, actor, &context, batch),
            (kind::EXECVE, None) => {
                let attempt = Attempt::new(actor, &context, process.streams);
                self.execs.named(attempt, &context.cwd, &Execve::decode(body)?, batch);
            }
            (_, Some(outcome)) => {
                self.call((kind, body), outcome, (actor, &context), now, batch)?
            }
            (_, None) => {}
        }
        Ok(())
    }

    /// For when no packet has come for a second or so: reports what has waited long enough.
    pub fn tick(&mut self, now: u64, batch: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.has_begun, true) {
            for &(source, reason) in UNWATCHED {
                Actor { ts: now, ..Actor::default() }.report(unwatched(source, reason), batch);
            }
        }
        self.sockets.expire(now, batch);
    }

    /// If a sandbox has gone without it, its last messages were dropped, and their count with them.
    pub fn has_seen_the_end(&self) -> bool {
        self.first_end.is_some()
    }

    /// When the sandbox has gone or the recorder leaves: reports what still waits.
    pub fn finish(&mut self, now: u64, batch: &mut Vec<u8>) {
        self.tick(now, batch);
        self.execs.give_up(|_| true, batch);
        self.sockets.give_up(|_| true, batch);
        if let Some((actor, status)) = self.first_end.take() {
            actor.report(What::Ended { status }, batch);
        }
    }

    fn count(&mut self, dropped: u32, now: u64, batch: &mut Vec<u8>) {
        // The count wraps, and a message that waited for room has an older one.
        let lost = dropped.wrapping_sub(self.dropped);
        if lost as i32 > 0 {
            self.dropped = dropped;
            let (source, reason) = ("gvisor", "gVisor dropped messages that it could not send");
            let lost = Some(u64::from(lost));
            let gap = What::Gap { kind: GapKind::Lost, source, reason, lost, until: None };
            Actor { ts: now, ..Actor::default() }.report(gap, batch);
        }
    }
}

fn unwatched(source: &'static str, reason: &'static str) -> What<'static> {
    What::Gap { kind: GapKind::Unwatched, source, reason, lost: None, until: None }
}
