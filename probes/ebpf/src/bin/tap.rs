//! The programs on a guest's tap. They pass and count the flows that have been allowed. Any other
//! packet of the guest's is dropped, and a copy goes to the judge, so with no judge nothing new gets out.
//! On a passive tap they make the same copies, and drop nothing.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

use aya_ebpf::bindings::{__sk_buff, BPF_F_INGRESS, BPF_F_NO_PREALLOC, TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{classifier, map};
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use aya_ebpf::programs::TcContext;
use porthole_abi::kernel::tap::{
    COPY_LIMIT, Copied, FLOW_LIMIT, FROM_GUEST, FlowKey, FlowState, HELLO_WINDOW, MARK_PASS,
    MARK_REPLY, TO_GUEST,
};

const ETHERNET: u32 = 14;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const TCP: u8 = 6;
const UDP: u8 = 17;
const FIN: u8 = 1;
const SYN: u8 = 2;
const RST: u8 = 4;
const ACK: u8 = 16;
/// Of a packet to the guest that belongs to no flow, the headers are enough.
const HEADERS: u32 = 256;
/// Lets the tap's other filters have their say.
const PASS: i32 = TC_ACT_UNSPEC;

#[unsafe(no_mangle)]
static IS_PASSIVE: i32 = 0;

#[map]
static FLOWS: HashMap<FlowKey, FlowState> =
    HashMap::with_max_entries(FLOW_LIMIT, BPF_F_NO_PREALLOC);
#[map]
static COPIES: RingBuf = RingBuf::with_byte_size(8 << 20, 0);
/// Packets that were dropped because the ring was full.
#[map]
static DROPS: Array<u64> = Array::with_max_entries(1, 0);
#[map]
static SCRATCH: PerCpuArray<Record> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Record {
    head: Copied,
    bytes: [u8; COPY_LIMIT],
}

struct Segment {
    payload: u32,
    /// 0 for UDP, like `sequence`.
    flags: u8,
    sequence: u32,
    is_tcp: bool,
}

/// 1 or 0. With a branch on it, the compiler spills a register that was never set, which the verifier refuses.
#[inline(always)]
fn passive() -> i32 {
    // SAFETY: a reference is valid to read. The loader replaces the value.
    unsafe { core::ptr::read_volatile(&IS_PASSIVE) }
}

#[inline(always)]
fn withheld() -> i32 {
    TC_ACT_SHOT + (PASS - TC_ACT_SHOT) * passive()
}

#[classifier]
pub fn from_guest(context: TcContext) -> i32 {
    let packet = context.skb.skb;
    // SAFETY: the verifier checks each use of the context.
    let (mark, is_tagged) = unsafe { ((*packet).mark, (*packet).vlan_present != 0) };
    let known = find(&context, FROM_GUEST);
    if mark == MARK_PASS {
        // On a passive tap the mark is another judge's, whose own programs need it.
        context.set_mark(mark * passive() as u32);
        known.into_iter().for_each(|(flow, segment)| count(flow, &segment, FROM_GUEST));
        return PASS;
    }
    let head = Copied { way: FROM_GUEST as u8, is_held: 0, is_counted: 1, is_whole: 0 };
    let is_settled = |(flow, segment): &(&mut FlowState, Segment)| {
        flow.is_inspected == 0 && segment.flags & (SYN | ACK) != SYN && !is_tagged
    };
    let Some((flow, segment)) = known.filter(is_settled) else {
        copy(packet, Copied { is_held: 1, ..head }, COPY_LIMIT as u32);
        return withheld();
    };
    let is_early = segment.is_tcp
        && segment.payload > 0
        && segment.sequence.wrapping_sub(flow.first[FROM_GUEST]) < HELLO_WINDOW;
    // What cannot be recorded does not pass.
    if (is_early || segment.flags & (FIN | SYN | RST) != 0)
        && !copy(packet, head, COPY_LIMIT as u32)
    {
        return withheld();
    }
    count(flow, &segment, FROM_GUEST);
    PASS
}

#[classifier]
pub fn to_guest(context: TcContext) -> i32 {
    let packet = context.skb.skb;
    // SAFETY: the verifier checks each use of the context, and of the helper.
    unsafe {
        match (*packet).mark {
            MARK_PASS if passive() != 0 => return PASS,
            MARK_PASS => {
                return helper::bpf_redirect((*packet).ifindex, BPF_F_INGRESS.into()) as i32;
            }
            MARK_REPLY => return PASS,
            _ => {}
        }
    }
    let known = find(&context, TO_GUEST);
    let wanted = match &known {
        Some((flow, _)) if flow.is_inspected != 0 => COPY_LIMIT as u32,
        Some((_, segment)) if segment.flags & (FIN | SYN | RST) == 0 => 0,
        // An answer can come before the judge has heard of its question.
        None => HEADERS + (COPY_LIMIT as u32 - HEADERS) * passive() as u32,
        _ => HEADERS,
    };
    let head =
        Copied { way: TO_GUEST as u8, is_held: 0, is_counted: known.is_some().into(), is_whole: 0 };
    if wanted != 0 && !copy(packet, head, wanted) {
        return withheld();
    }
    known.into_iter().for_each(|(flow, segment)| count(flow, &segment, TO_GUEST));
    PASS
}

/// Only plain TCP and UDP have a flow here: no fragment, option or extension does.
#[inline(always)]
fn find(context: &TcContext, way: usize) -> Option<(&'static mut FlowState, Segment)> {
    let number = |high, low| u32::from(u16::from_be_bytes([high, low]));
    let mut ends = [[0; 16]; 2];
    // SAFETY: the verifier checks each use of the context.
    let (version, protocol, start, length) =
        match u16::from_be(unsafe { (*context.skb.skb).protocol } as u16) {
            IPV4 => {
                let ip: [u8; 20] = context.load(ETHERNET as usize).ok()?;
                if ip[0] != 0x45 || number(ip[6], ip[7]) & 0x3fff != 0 {
                    return None;
                }
                ends[0][..4].copy_from_slice(&ip[12..16]);
                ends[1][..4].copy_from_slice(&ip[16..]);
                (4, ip[9], ETHERNET + 20, number(ip[2], ip[3]).saturating_sub(20))
            }
            IPV6 => {
                let ip: [u8; 8] = context.load(ETHERNET as usize).ok()?;
                ends = context.load(ETHERNET as usize + 8).ok()?;
                (6, ip[6], ETHERNET + 40, number(ip[4], ip[5]))
            }
            _ => return None,
        };
    // A packet past 64 KiB gives no length.
    let length = if length == 0 { context.len().saturating_sub(start) } else { length };
    let ports: [u16; 2] = context.load(start as usize).ok()?;
    let segment = match protocol {
        UDP => Segment { payload: length.saturating_sub(8), flags: 0, sequence: 0, is_tcp: false },
        TCP => {
            let tcp: [u8; 10] = context.load(start as usize + 4).ok()?;
            let payload = length.saturating_sub(4 * u32::from(tcp[8] >> 4));
            let sequence = u32::from_be_bytes([tcp[0], tcp[1], tcp[2], tcp[3]]);
            Segment { payload, flags: tcp[9], sequence, is_tcp: true }
        }
        _ => return None,
    };
    let (guest, peer) = (way, 1 - way);
    let key = FlowKey {
        guest: ends[guest],
        peer: ends[peer],
        guest_port: ports[guest],
        peer_port: ports[peer],
        protocol,
        version,
    };
    // SAFETY: RCU keeps the value while the program runs.
    Some((unsafe { &mut *FLOWS.get_ptr_mut(key)? }, segment))
}

#[inline(always)]
fn count(flow: &mut FlowState, segment: &Segment, way: usize) {
    if !segment.is_tcp {
        flow.bytes[way] += u64::from(segment.payload);
        return;
    }
    let start = segment.sequence.wrapping_add((segment.flags & SYN != 0).into());
    if flow.has_started[way] == 0 {
        (flow.first[way], flow.has_started[way]) = (start, 1);
    }
    let next = flow.first[way].wrapping_add(flow.bytes[way] as u32);
    let advance = start.wrapping_add(segment.payload).wrapping_sub(next) as i32;
    if segment.payload > 0 && advance > 0 && segment.flags & RST == 0 {
        flow.bytes[way] += advance as u64;
    }
}

#[inline(always)]
fn copy(packet: *mut __sk_buff, head: Copied, limit: u32) -> bool {
    let Some(record) = SCRATCH.get_ptr_mut(0) else { return false };
    // SAFETY: the verifier proves that `length` is within the record, which is this processor's own.
    unsafe {
        let whole = (*packet).len;
        (*record).head = Copied { is_whole: (whole <= limit).into(), ..head };
        let mut length = u64::from(whole.min(limit));
        // Older verifiers follow a bound only where one register is compared in 64 bits.
        core::arch::asm!(
            "if {length} <= {most} goto +1",
            "{length} = {most}",
            "if {length} > 0 goto +1",
            "{length} = 1",
            length = inout(reg) length,
            most = in(reg) COPY_LIMIT as u64,
            options(nostack),
        );
        let is_sent = helper::bpf_skb_load_bytes(
            packet.cast(),
            0,
            (&raw mut (*record).bytes).cast(),
            length as u32,
        ) == 0
            && helper::bpf_ringbuf_output(
                core::ptr::from_ref(&COPIES).cast_mut().cast(),
                record.cast(),
                length + size_of::<Copied>() as u64,
                0,
            ) == 0;
        if let Some(drops) = DROPS.get_ptr_mut(0).filter(|_| !is_sent) {
            *drops += 1;
        }
        is_sent
    }
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses any program that can get here.
    loop {}
}
