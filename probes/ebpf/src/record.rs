//! Building a record in scratch memory, and sending it.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_ktime_get_ns, generated as helper};
use aya_ebpf::maps::RingBuf;
use porthole_abi::kernel::{Field, Header, Process, counter, status};

use crate::maps::{ALARM, BULK, COUNTERS, SCRATCH, SETTINGS, VITAL, count, entry, load};

/// The most bytes that one read adds to a record: the kernel's `PATH_MAX`.
pub const PIECE: u32 = 4096;
/// No read starts past this. It is above the longest record: two names, each with a walked base.
const LAST_START: u32 = 27 << 10;
/// Room for a `sockaddr_un`.
pub const ADDRESS_LIMIT: u32 = 112;

/// Who is using scratch memory. The kernel never re-enters a program on one CPU, but one program
/// can interrupt another, so each has its own.
#[derive(Clone, Copy)]
pub enum Program {
    Syscall,
    Rename,
    Fork,
    Exec,
    Exit,
    TcpState,
    TcpDestroyed,
    UringSubmit,
    UringComplete,
    /// Followed by one for each of the other hooks.
    FirstHook,
}

impl Program {
    pub const COUNT: u32 = Self::FirstHook as u32 + crate::hooks::COUNT;
}

#[derive(Clone, Copy)]
pub enum Memory {
    Kernel,
    User,
}

#[repr(C)]
pub struct Scratch {
    pub process: u64,
    pub pid: u32,
    pub length: u32,
    /// The call being recorded, indexed as `porthole_abi::kernel::arg` says.
    pub args: [u64; 8],
    pub result: i64,
    pub slot: u32,
    pub compat: u32,
    pub sensors_root: (u64, u64),
    pub walk: crate::path::Walk,
    pub argv: crate::exec::ArgvCopy,
    pub transfer: crate::socket::Transfer,
    pub copying: crate::content::Copying,
    /// A `u64` array, for its alignment.
    words: [u64; (LAST_START + PIECE + 64) as usize / 8],
}

impl Scratch {
    #[inline(always)]
    pub fn of(program: u32) -> Option<&'static mut Self> {
        entry(SCRATCH.get_ptr_mut(program))
    }

    /// Scratch memory for records about `process`.
    #[inline(always)]
    pub fn about(program: u32, process: &Process) -> Option<&'static mut Self> {
        let scratch = Self::of(program)?;
        scratch.process = process.serial;
        scratch.pid = process.pid;
        scratch.sensors_root = (process.root_mount, process.root_dentry);
        Some(scratch)
    }

    #[inline(always)]
    pub fn arg(&self, index: u8) -> u64 {
        self.args[usize::from(index & 7)]
    }

    /// Starts a record. The caller fills in all of its body.
    #[inline(always)]
    pub fn begin<Body>(&mut self, kind: u32) -> &'static mut Body {
        self.header().kind = kind;
        self.length = (size_of::<Header>() + size_of::<Body>()) as u32;
        self.body()
    }

    #[inline(always)]
    pub fn body<Body>(&mut self) -> &'static mut Body {
        // SAFETY: every body is plain data, far smaller than `words`, which lives in a map.
        unsafe { &mut *self.words.as_mut_ptr().byte_add(size_of::<Header>()).cast() }
    }

    #[inline(always)]
    fn header(&mut self) -> &mut Header {
        // SAFETY: as for `body`.
        unsafe { &mut *self.words.as_mut_ptr().cast() }
    }

    /// The end of the record, with room for a field's head and a `PIECE`.
    #[inline(always)]
    fn end(&mut self) -> *mut u8 {
        let offset = bounded(load(&self.length), LAST_START);
        // SAFETY: `words` is longer than `LAST_START`.
        unsafe { self.words.as_mut_ptr().cast::<u8>().add(offset as usize) }
    }

    /// Adds `length` bytes, and says whether they could be read.
    #[inline(always)]
    pub fn copy(&mut self, memory: Memory, address: u64, length: u32) -> bool {
        let (end, length) = (self.end().cast(), bounded(length, PIECE));
        // SAFETY: `end` has room for a `PIECE`.
        let failed = unsafe {
            match memory {
                Memory::Kernel => helper::bpf_probe_read_kernel(end, length, address as _),
                Memory::User => helper::bpf_probe_read_user(end, length, address as _),
            }
        };
        if failed == 0 {
            self.length += length;
        }
        failed == 0
    }

    /// Adds a string and a NUL, `limit` bytes at most. Gives how many, or 0 on a fault.
    #[inline(always)]
    pub fn copy_string(&mut self, memory: Memory, address: u64, limit: u32) -> u32 {
        let end = self.end().cast();
        // SAFETY: `end` has room for a `PIECE` and a field's head, which is more than `limit`.
        let copied = unsafe {
            match memory {
                Memory::Kernel => helper::bpf_probe_read_kernel_str(end, limit, address as _),
                Memory::User => helper::bpf_probe_read_user_str(end, limit, address as _),
            }
        };
        // Some kernels leave the NUL of an empty string out of their count.
        // Without a branch, which would double the verifier's work at each call.
        let if_negative = |number: i64| core::hint::black_box(number) >> 63;
        let copied = ((copied - if_negative(copied - 1)) & !if_negative(copied)) as u32;
        self.length += copied;
        copied
    }

    /// Starts a field. Its bytes follow, and then [`Self::close`].
    #[inline(always)]
    pub fn open(&mut self, tag: u8) -> &'static mut Field {
        // SAFETY: `end` has room for it, and is aligned since every field is padded.
        let field = unsafe { &mut *self.end().cast::<Field>() };
        self.length += size_of::<Field>() as u32;
        let start = self.length as u16;
        *field =
            Field { tag, status: status::WHOLE, length: start, mode: 0, sensors_root: 0, inode: 0 };
        field
    }

    #[inline(always)]
    pub fn close(&mut self, field: &mut Field) {
        field.length = (self.length as u16).wrapping_sub(load(&field.length));
        self.length = (self.length + 7) & !7;
    }

    /// Adds a field with a string and its NUL, unless `address` is null.
    #[inline(never)]
    pub fn string(&mut self, tag: u8, memory: Memory, address: u64) {
        if address == 0 {
            return;
        }
        let field = self.open(tag);
        // One byte more than a path can have tells a path that fits from one that does not.
        field.status = match self.copy_string(memory, address, PIECE + 1) {
            0 => status::UNREADABLE,
            1..=PIECE => status::WHOLE,
            _ => status::CUT,
        };
        self.close(field);
    }

    /// Adds a field with a `sockaddr`.
    #[inline(never)]
    pub fn address(&mut self, tag: u8, memory: Memory, address: u64, length: u32) {
        let field = self.open(tag);
        if !self.copy(memory, address, length.min(ADDRESS_LIMIT)) {
            field.status = status::UNREADABLE;
        }
        self.close(field);
    }

    /// Sends the record in the ring for execs and connections, or counts it in `lost`.
    #[inline(always)]
    pub fn send_vital(&mut self, lost: u32) {
        self.send(&VITAL, lost, false);
    }

    #[inline(always)]
    pub fn send_bulk(&mut self, lost: u32) {
        self.send(&BULK, lost, false);
    }

    /// A wake-up costs several records, so only one that `is_urgent` does not wait for the reader's timer.
    #[inline(never)]
    pub fn send(&mut self, ring: &RingBuf, lost: u32, is_urgent: bool) {
        let (process, pid) = (self.process, self.pid);
        stamp(self.header(), process, pid, now());
        let wake = wake_up(sound_alarm_if_filling(ring), self.length.into(), is_urgent);
        let length = bounded(load(&self.length), LAST_START + PIECE);
        // SAFETY: a `RingBuf` is its map's definition, and `length` is within `words`.
        let failed = unsafe {
            let ring = core::ptr::from_ref(ring).cast_mut().cast();
            helper::bpf_ringbuf_output(ring, self.words.as_mut_ptr().cast(), length.into(), wake)
        };
        if failed != 0 {
            count(counter::DROPS);
            count(lost);
        }
    }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// `ts` must be from before the record took its place in a ring. The rings are merged by the time at
/// each one's head, so a later one would hold back other processes' records behind it.
#[inline(always)]
pub fn stamp(header: &mut Header, process: u64, pid: u32, ts: u64) {
    header.process = process;
    header.pid = pid;
    header.thread = bpf_get_current_pid_tgid() as u32;
    header.drops = COUNTERS.get(counter::DROPS).map_or(0, |drops| *drops as u32);
    header.ts = ts;
}

/// Gives how many bytes wait in the ring.
#[inline(always)]
pub fn sound_alarm_if_filling(ring: &RingBuf) -> u64 {
    let waiting = ring.query(BPF_RB_AVAIL_DATA.into());
    if waiting >= load(&SETTINGS.alarm_at) && ALARM.query(BPF_RB_AVAIL_DATA.into()) == 0 {
        let _ = ALARM.output::<u64>(waiting, BPF_RB_FORCE_WAKEUP.into());
    }
    waiting
}

/// The flags for a record of `length` bytes.
#[inline(always)]
pub fn wake_up(waiting: u64, length: u64, is_urgent: bool) -> u64 {
    // Unsigned, so this is true only for the record that crosses the mark. 16 covers the ring's own header and padding.
    let crosses = load(&SETTINGS.wake_at).wrapping_sub(waiting) < length + 16;
    let is_asleep = crate::maps::switch!(is_asleep) != 0;
    if is_urgent | crosses | is_asleep { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into()
}

/// `value.min(limit)`, in a form that the verifier follows: one register, compared in 64 bits.
/// Call it just before the use, since older verifiers forget the bound of a value on the stack.
#[inline(always)]
pub fn bounded(value: u32, limit: u32) -> u32 {
    let mut value = u64::from(value);
    // SAFETY: it touches only its own registers.
    unsafe {
        core::arch::asm!(
            "if {value} <= {limit} goto +1",
            "{value} = {limit}",
            value = inout(reg) value,
            limit = in(reg) u64::from(limit),
            options(nostack),
        );
    }
    value as u32
}
