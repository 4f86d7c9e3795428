//! Turns what the kernel counted as lost into gaps.

use porthole_abi::kernel::counter;
use porthole_abi::wire::{GapKind, What};

use crate::decode::Batch;
use crate::load::Probes;

const RING_FULL: &str = "a ring was full";

/// A counter, the table that lacks its rows, and why.
const COUNTED: [(u32, &str, &str); 9] = [
    (counter::LOST_LIFECYCLE, "lifecycle", RING_FULL),
    (counter::LOST_EXECS, "execs", RING_FULL),
    (counter::LOST_FILES, "files", RING_FULL),
    (counter::LOST_CONNECTIONS, "connections", RING_FULL),
    (counter::LOST_TRAFFIC, "traffic", RING_FULL),
    (counter::LOST_SYSCALLS, "syscalls", RING_FULL),
    (counter::LOST_CONTENT, "io", RING_FULL),
    (counter::PROCESS_TABLE_FULL, "lifecycle", "the process table was full; raise --max-processes"),
    (counter::SOCKET_TABLE_FULL, "connections", "the socket table was full"),
];

pub struct Losses {
    reported: [u64; COUNTED.len()],
    skipped_runs: u64,
    since: u64,
    whole_machine: bool,
}

impl Losses {
    pub fn new(now: u64, whole_machine: bool) -> Self {
        Self { reported: [0; COUNTED.len()], skipped_runs: 0, since: now, whole_machine }
    }

    pub fn report(&mut self, probes: &Probes, now: u64, batch: &mut Batch) -> anyhow::Result<()> {
        let (since, until) = (std::mem::replace(&mut self.since, now), Some(now));
        for (&(counter, source, reason), reported) in COUNTED.iter().zip(&mut self.reported) {
            let total = probes.counters.get(&counter, 0)?;
            let lost = total - std::mem::replace(reported, total);
            if lost > 0 {
                let gap =
                    What::Gap { kind: GapKind::Lost, source, reason, lost: Some(lost), until };
                batch.push_unowned(since, gap);
            }
        }
        let skipped_runs = probes.skipped_runs();
        if skipped_runs > std::mem::replace(&mut self.skipped_runs, skipped_runs) {
            let (kind, reason) = match self.whole_machine {
                true => (GapKind::Lost, "the kernel skipped a probe that was already running"),
                false => {
                    (GapKind::Unwatched, "the kernel skipped a probe, perhaps for another program")
                }
            };
            batch.push_unowned(
                since,
                What::Gap { kind, source: "sensor", reason, lost: None, until },
            );
        }
        Ok(())
    }
}
