//! Freezes the workload while a ring is filling up, since a tracepoint cannot wait for room, and
//! while the host has nowhere to put its rows.
//!
//! This thread runs ahead of everything else, and never touches the wire.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use porthole_abi::wire::{Overflow, PauseCause};

use crate::freezer::{Freezer, Holder};
use crate::load::Probes;
use crate::monotonic_ns;

const CHECK_EVERY: Duration = Duration::from_millis(2);
/// While events are being dropped, which can go on for as long as no host comes.
const CHECK_STALL_EVERY: Duration = Duration::from_millis(20);
const CHECK_DISK_EVERY_MS: u16 = 100;
/// Under `attach` a pause is short, and the rings can as well fill first.
const CHECK_DISK_RARELY_MS: u16 = 30_000;

/// Somebody else's workload earns one nanosecond of pause for this many that it runs, up to its limit.
const RUNNING_PER_PAUSE: u64 = 4;

pub struct Pause {
    pub start: u64,
    pub until: u64,
    pub cause: PauseCause,
}

pub fn govern(
    probes: &Probes,
    freezer: &Freezer,
    disk_full: &AtomicBool,
    pauses: &Sender<Pause>,
) -> io::Result<()> {
    let priority = libc::sched_param { sched_priority: 50 };
    // SAFETY: it reads only `priority`. If it is refused, any rows that this costs are counted.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) };

    let rings_filling =
        || [&probes.vital, &probes.bulk].iter().any(|ring| ring.waiting_bytes() > ring.size() / 4);
    let disk_full = || disk_full.load(Ordering::Relaxed);
    let is_stalled = || disk_full() || rings_filling();
    let (mut alarm, mut owed_ns, mut last_thaw) = (probes.alarm.reader(), 0u64, 0);
    loop {
        let mut ready = [PollFd::new(probes.alarm.as_fd(), PollFlags::POLLIN)];
        match poll(
            &mut ready,
            if probes.adopts() { CHECK_DISK_RARELY_MS } else { CHECK_DISK_EVERY_MS },
        ) {
            Ok(0) if !disk_full() => continue,
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let (start, cause) =
            (monotonic_ns(), if disk_full() { PauseCause::FullDisk } else { PauseCause::FullRing });
        let mut has_given_up = is_stalled();
        if has_given_up && freezer.hold(Holder::Governor, true)? {
            owed_ns = owed_ns.saturating_sub((start - last_thaw) / RUNNING_PER_PAUSE)
                * u64::from(probes.adopts());
            let within_limit = || match freezer.overflow() {
                Overflow::Pause { limit_ms } => limit_ms
                    .is_none_or(|limit| (owed_ns + monotonic_ns() - start) / 1_000_000 < limit),
                Overflow::Drop => false,
            };
            while is_stalled() && within_limit() {
                std::thread::sleep(CHECK_EVERY);
            }
            (has_given_up, last_thaw) = (!within_limit(), monotonic_ns());
            owed_ns += last_thaw - start;
            // First, so that the pause is reported even if the workload ends at once.
            let _ = pauses.send(Pause { start, until: monotonic_ns(), cause });
            freezer.hold(Holder::Governor, false)?;
        }
        // After a pause that reached its limit, the same stall must not start another.
        while has_given_up && is_stalled() {
            std::thread::sleep(CHECK_STALL_EVERY);
        }
        while alarm.peek().is_some() {
            alarm.advance();
        }
        alarm.release();
    }
}
