//! Maps, and the globals that the sensor fills in.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, CgroupArray, HashMap, LruHashMap, PerCpuArray, RingBuf};
use porthole_abi::kernel::{
    Action, Layout, Process, Sensor, Settings, Switches, URING_OPCODES, UringAction, WRITE_BUCKETS,
    counter,
};
use porthole_abi::slot;

use crate::payload::Channel;
use crate::record::{Program, Scratch, bounded};
use crate::socket::Tracked;
use crate::tls::TlsCall;
use crate::uring::Address;

#[unsafe(no_mangle)]
pub static LAYOUT: Layout = Layout::EMPTY;
#[unsafe(no_mangle)]
pub static SETTINGS: Settings = Settings::EMPTY;
/// The sensor writes it through the map that has its section's name.
#[unsafe(link_section = ".data.switches")]
#[unsafe(no_mangle)]
pub static mut SWITCHES: Switches = Switches::OFF;
#[unsafe(no_mangle)]
static ACTIONS: [Action; slot::ALL] = [Action::COUNTED; slot::ALL];
#[unsafe(no_mangle)]
static URING_ACTIONS: [UringAction; URING_OPCODES] = [UringAction::IGNORED; URING_OPCODES];

/// Execs, process life and connections: a flood of file events cannot push these out.
#[map]
pub static VITAL: RingBuf = RingBuf::with_byte_size(1 << 20, 0);
#[map]
pub static BULK: RingBuf = RingBuf::with_byte_size(1 << 20, 0);
/// Holds a record while either ring is filling up, to wake the thread that pauses the workload.
#[map]
pub static ALARM: RingBuf = RingBuf::with_byte_size(4096, 0);

/// By thread group id.
#[map]
pub static PROCESSES: HashMap<u32, Process> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
/// The serial numbers of processes that the sensor has listed, by its pid for them, until they are watched.
#[map]
pub static LISTED: HashMap<u32, u64> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
pub static CGROUP: CgroupArray = CgroupArray::with_max_entries(1, 0);
#[map]
pub static SENSOR: Array<Sensor> = Array::with_max_entries(1, 0);
/// Where a program fills in a process that its other threads will see at once.
#[map]
pub static DRAFTS: PerCpuArray<Process> =
    PerCpuArray::with_max_entries(Program::Exit as u32 + 1, 0);
/// TCP sockets that the workload connected or accepted, by address.
#[map]
pub static SOCKETS: HashMap<u64, Tracked> = HashMap::with_max_entries(1 << 17, BPF_F_NO_PREALLOC);
/// Datagram peers that a process has sent to. An eviction only repeats a record in `VITAL`.
#[map]
pub static PEERS: LruHashMap<u64, u8> = LruHashMap::with_max_entries(4096, 0);
/// The addresses of io_uring requests in flight, by request.
#[map]
pub static ADDRESSES: HashMap<u64, Address> = HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);
/// The dentry that a thread is about to fill, by thread id.
#[map]
pub static CREATING: LruHashMap<u32, u64> = LruHashMap::with_max_entries(1024, 0);
/// Sockets, and the pipes that are followed, by inode.
#[map]
pub static CHANNELS: LruHashMap<u64, Channel> = LruHashMap::with_max_entries(1 << 14, 0);
/// Eight random bytes of each TLS hello.
#[map]
pub static HELLOS: LruHashMap<u64, u8> = LruHashMap::with_max_entries(1 << 14, 0);
/// Where a TLS library's object has them, by process and object.
#[map]
pub static RANDOMS: LruHashMap<[u64; 2], u64> = LruHashMap::with_max_entries(4096, 0);
/// The TLS function that a thread is in.
#[map]
pub static TLS_CALLS: LruHashMap<u64, TlsCall> = LruHashMap::with_max_entries(4096, 0);
#[map]
pub static COUNTERS: Array<u64> = Array::with_max_entries(counter::COUNT, 0);
#[map]
pub static WRITES: Array<u32> = Array::with_max_entries(WRITE_BUCKETS, 0);
/// Hashes of the files that were last run or opened.
#[map]
pub static LATELY: Array<u64> = Array::with_max_entries(crate::news::REMEMBERED, 0);
#[map]
pub static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(Program::COUNT, 0);

macro_rules! switch {
    ($field:ident) => {
        // SAFETY: the sensor only ever stores whole values there.
        unsafe { (&raw const $crate::maps::SWITCHES.$field).read_volatile() }
    };
}
pub(crate) use switch;

/// Reads a global in a way that the compiler cannot fold into its placeholder.
#[inline(always)]
pub fn load<T: Copy>(global: &T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(global) }
}

#[inline(always)]
pub fn action(slot: u32) -> Option<&'static Action> {
    let actions = core::hint::black_box(&ACTIONS);
    actions.get(bounded(slot, slot::ALL as u32 - 1) as usize)
}

#[inline(always)]
pub fn uring_action(opcode: u8) -> Option<&'static UringAction> {
    core::hint::black_box(&URING_ACTIONS).get(usize::from(opcode))
}

/// Adds one atomically, and gives the old value.
#[inline(always)]
pub fn increment<T: Copy + From<u8>>(number: &mut T) -> T {
    // SAFETY: a reference is valid and aligned, and callers pass only `u32` and `u64`.
    unsafe { atomic_xadd::<T, T, { AtomicOrdering::AcqRel }>(number, T::from(1)) }
}

/// A map's value, for the length of this run of the program.
#[inline(always)]
pub fn entry<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the verifier proves each access, and RCU keeps the value while the program runs.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn count(counter: u32) -> u64 {
    entry(COUNTERS.get_ptr_mut(counter)).map_or(0, increment)
}
