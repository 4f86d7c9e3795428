//! One numbering for the 64-bit and 32-bit syscall tables. It is part of the wire.

/// 64-bit calls keep their numbers. 32-bit calls follow from here.
pub const COMPAT: u32 = 512;
/// From this number on, both tables agree, and share slots.
const SHARED_FROM: u32 = 424;
/// Any number that neither table can have.
pub const UNKNOWN: u32 = COMPAT + SHARED_FROM;
/// The slots that are counted.
pub const COUNTED: usize = UNKNOWN as usize + 2;
/// The calls that 32-bit `socketcall` stands for follow from here, by its first argument.
pub const SOCKETCALL: u32 = COUNTED as u32;
pub const SOCKETCALLS: u32 = 21;
pub const ALL: usize = COUNTED + SOCKETCALLS as usize;

/// The calls that threads make most. Each has a count in every lane, and a processor keeps to one
/// lane, so that threads do not fight over a cache line.
pub const BUSY: [u32; 16] = [262, 332, 0, 1, 202, 3, 257, 5, 217, 17, 44, 45, 232, 9, 8, 24];
pub const LANES: usize = 8;
/// A process's counts: one for each slot, and then the lanes.
pub const CELLS: usize = COUNTED + LANES * BUSY.len();

/// Each slot that has been called, and how often.
#[cfg(feature = "wire")]
pub fn totals(mut cells: [u32; CELLS]) -> impl Iterator<Item = (u32, u32)> {
    let (counts, lanes) = cells.split_at_mut(COUNTED);
    for (&slot, &count) in BUSY.iter().cycle().zip(&*lanes) {
        counts[slot as usize] = counts[slot as usize].wrapping_add(count);
    }
    (0..COUNTED as u32).zip(cells).filter(|&(_, count)| count != 0)
}

pub const fn of(number: u32, compat: bool) -> u32 {
    if number >= COMPAT {
        UNKNOWN
    } else if compat && number < SHARED_FROM {
        COMPAT + number
    } else {
        number
    }
}

#[cfg(feature = "wire")]
pub fn name(slot: u32) -> &'static str {
    const BEHIND_SOCKETCALL: [&str; SOCKETCALLS as usize] = [
        "socketcall",
        "socket",
        "bind",
        "connect",
        "listen",
        "accept",
        "getsockname",
        "getpeername",
        "socketpair",
        "send",
        "recv",
        "sendto",
        "recvfrom",
        "shutdown",
        "setsockopt",
        "getsockopt",
        "sendmsg",
        "recvmsg",
        "accept4",
        "recvmmsg",
        "sendmmsg",
    ];
    let name = match slot {
        ..COMPAT => syscalls::x86_64::Sysno::new(slot as usize).map(|call| call.name()),
        COMPAT..UNKNOWN => {
            syscalls::x86::Sysno::new((slot - COMPAT) as usize).map(|call| call.name())
        }
        SOCKETCALL.. => BEHIND_SOCKETCALL.get((slot - SOCKETCALL) as usize).copied(),
        _ => None,
    };
    name.unwrap_or("unknown")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_named_by_the_table_that_the_caller_used() {
        assert_eq!(name(of(5, false)), "fstat");
        assert_eq!(name(of(5, true)), "open");
        assert_eq!(name(of(437, true)), "openat2");
        assert_eq!(name(SOCKETCALL + 3), "connect");
        assert_eq!(name(of(u32::MAX, false)), "unknown");
        assert_eq!(name(u32::MAX), "unknown");
    }

    #[test]
    fn the_lanes_add_up_to_their_calls() {
        let mut cells = [0; CELLS];
        (cells[39], cells[COUNTED], cells[COUNTED + BUSY.len()], cells[CELLS - 1]) = (1, 2, 3, 4);
        let named = Vec::from_iter(totals(cells).map(|(slot, count)| (name(slot), count)));
        assert_eq!(named, [("sched_yield", 4), ("getpid", 1), ("newfstatat", 5)]);
    }
}
