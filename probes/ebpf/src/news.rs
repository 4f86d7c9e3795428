//! Whether an exec must wake the sensor.
//!
//! The sensor reads a program, or a file that was opened, before the workload can change it. Waking
//! it costs as much as all else that an exec takes, and gains nothing while a script only repeats itself.

use porthole_abi::kernel::{counter, scope};

use crate::maps::{COUNTERS, LATELY, SETTINGS, entry, load};
use crate::record::now;

pub const REMEMBERED: u32 = 256;

#[inline(always)]
pub fn raise() {
    // Most calls only read it, which keeps it in every processor's cache.
    if let Some(news) = entry(COUNTERS.get_ptr_mut(counter::NEWS)).filter(|it| **it == 0) {
        *news = 1;
    }
}

/// It is news unless the same file, not opened for writing since, was met in the same second.
#[inline(never)]
pub fn meet(inode: u64, writes: u32) {
    let key = (inode ^ u64::from(writes) << 40 ^ now() >> 30).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let Some(last) = entry(LATELY.get_ptr_mut((key >> 32) as u32 % REMEMBERED)) else { return };
    if *last != key {
        *last = key;
        raise();
    }
}

/// Where something else starts the workload, the sensor looks at each process as it execs.
#[inline(always)]
pub fn take() -> bool {
    let news = entry(COUNTERS.get_ptr_mut(counter::NEWS)).map_or(1, core::mem::take);
    news != 0 || load(&SETTINGS.scope) >= scope::LISTED
}
