//! Copies a workload's bytes straight into the ring. It takes no scratch memory, since a probe on a
//! library's function can be preempted.

use aya_ebpf::helpers::generated as helper;
use porthole_abi::kernel::{Content, Header, counter, kind};

use crate::kernel::{CONTINUE, STOP, read_user_pointer, repeat};
use crate::maps::{BULK, SETTINGS, count, load};
use crate::record::{PIECE, bounded, stamp};

/// Of one call.
const CALL_LIMIT: u32 = 8 << 20;
const VECTORS_LIMIT: u32 = 1024;
/// The size of a record is fixed before it is filled, so there are two.
const SMALL_PIECE: u32 = 192;

#[repr(C)]
pub struct Copying {
    pub process: u64,
    pub pid: u32,
    pub compat: u32,
    pub about: Content,
    /// The buffer's next byte, and how many it has left.
    pub cursor: u64,
    pub span: u64,
    /// The next `iovec`, or 0.
    pub vector: u64,
    /// How many more bytes the call moved.
    pub left: u64,
}

#[repr(C)]
struct Record<const ROOM: usize> {
    header: Header,
    content: Content,
    bytes: [u8; ROOM],
}

#[inline(always)]
pub fn is_wanted(stream: u16) -> bool {
    crate::maps::switch!(streams) >> stream & 1 != 0
}

impl Copying {
    #[inline(always)]
    pub fn begin(&mut self, stream: u16, channel: u64, is_outgoing: bool) {
        self.about = Content {
            channel,
            object: 0,
            missing: 0,
            length: 0,
            stream,
            is_outgoing: is_outgoing.into(),
        };
    }

    #[inline(always)]
    pub fn of_buffer(&mut self, address: u64, length: u64) {
        (self.cursor, self.span, self.vector, self.left) = (address, length, 0, length);
    }

    #[inline(always)]
    pub fn of_vector(&mut self, address: u64, length: u64) {
        (self.span, self.vector, self.left) = (0, address, length);
        self.next_buffer();
    }

    #[inline(always)]
    fn next_buffer(&mut self) {
        let compat = load(&self.compat) != 0;
        let word = if compat { 4 } else { 8 };
        self.cursor = read_user_pointer(self.vector, compat);
        self.span = read_user_pointer(self.vector + word, compat);
        self.vector += 2 * word;
    }

    /// Sends the bytes, and then says how many were left out.
    #[inline(always)]
    pub fn send(&mut self) {
        repeat(CALL_LIMIT / PIECE + 2 * VECTORS_LIMIT, self, step);
        if load(&self.left) != 0 {
            self.send_none();
        }
    }

    #[inline(always)]
    pub fn send_none(&mut self) {
        self.about.missing = self.left;
        if !emit::<0>(self, 0) {
            count(counter::LOST_CONTENT);
        }
    }
}

extern "C" fn step(_: u64, copying: &mut &mut Copying) -> u64 {
    let copying = &mut **copying;
    if copying.left == 0 || (copying.span == 0 && copying.vector == 0) {
        return STOP;
    }
    if copying.span == 0 {
        copying.next_buffer();
        return CONTINUE;
    }
    let length = copying.span.min(copying.left).min(PIECE.into()) as u32;
    let is_sent = match length {
        ..=SMALL_PIECE => emit::<{ SMALL_PIECE as usize }>(copying, length),
        _ => emit::<{ PIECE as usize }>(copying, length),
    };
    if !is_sent {
        return STOP;
    }
    let copied = load(&copying.about.length);
    copying.cursor += u64::from(copied);
    copying.span -= u64::from(copied);
    copying.left -= u64::from(copied);
    if copied == 0 { STOP } else { CONTINUE }
}

/// Says whether the ring had room. `about.length` is then how much could be read.
#[inline(never)]
fn emit<const ROOM: usize>(copying: &mut Copying, length: u32) -> bool {
    let waiting = crate::record::sound_alarm_if_filling(&BULK);
    if ROOM != 0 && waiting >= load(&SETTINGS.shed_at) {
        return false;
    }
    let (size, ts) = (size_of::<Record<ROOM>>() as u64, crate::record::now());
    // SAFETY: a `RingBuf` is its map's definition, and what it reserves is ours until it is submitted.
    unsafe {
        let ring = core::ptr::from_ref(&BULK).cast_mut().cast();
        let Some(record) =
            helper::bpf_ringbuf_reserve(ring, size, 0).cast::<Record<ROOM>>().as_mut()
        else {
            return false;
        };
        let length = bounded(length, ROOM as u32);
        let is_read = ROOM != 0
            && helper::bpf_probe_read_user(
                record.bytes.as_mut_ptr().cast(),
                length,
                copying.cursor as _,
            ) == 0;
        copying.about.length = if is_read { length } else { 0 };
        record.content = copying.about;
        record.header.kind = kind::CONTENT;
        stamp(&mut record.header, copying.process, copying.pid, ts);
        helper::bpf_ringbuf_submit(
            core::ptr::from_mut(record).cast(),
            crate::record::wake_up(waiting, size, false),
        );
    }
    true
}
