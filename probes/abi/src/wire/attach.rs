//! What is said about a workload that something else started.

use serde::{Deserialize, Serialize};

use super::{Capture, Overflow, Recording};

/// Below 1,024, so that only root can listen on it, at either end.
pub const VSOCK_PORT: u32 = 780;
/// An extended attribute of a `cgroup.freeze` that a sensor has set, in case the sensor dies.
pub const FROZEN_MARK: &str = "trusted.porthole";
/// The most batches that a sensor sends without a receipt.
pub const BATCH_WINDOW: usize = 1024;
/// A serial line has no connections. This breaks whatever frame the other end is reading.
pub const BREAK: [u8; 64] = [0xff; 64];

/// On a serial line the host sends [`BREAK`] and a knock, and the sensor repeats the knock before its preamble.
pub const KNOCK: [u8; 8] = *b"\xfeKNOCK\xfe\x00";
pub type Nonce = [u8; 8];

/// How a sensor that runs as a service begins each connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub kernel: String,
    /// Which are attached, or why none is.
    pub probes: Result<String, String>,
    /// Random, and new each time that the sensor starts.
    pub life: u64,
    /// From its last receipt.
    pub token: Option<String>,
    /// The number of the oldest batch that it holds.
    pub first: u64,
    /// The `sent_at` of that batch and the next ones, which tells them from another clone's.
    pub stamps: Vec<u64>,
}

/// The host's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// The batch to go on from.
    pub next: u64,
    /// For a session that is new to the sensor. It answers with the processes that were living then.
    pub token: Option<String>,
    pub all_syscalls: bool,
    pub overflow: Overflow,
    pub capture: Capture,
}

/// The batches before `next` are on the host's disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub life: u64,
    pub next: u64,
    pub token: String,
}

/// For a sensor on the host's own kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Following {
    pub whom: Followed,
    pub recording: Recording,
    pub capture: Capture,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Followed {
    /// Its folder.
    Cgroup(Vec<u8>),
    Processes(Vec<u32>),
}

impl Hello {
    /// Whether the sensor has a batch that a host has, or has had a receipt for it.
    pub fn follows_on(&self, next: u64, stamp: u64) -> bool {
        match next.checked_sub(self.first) {
            Some(0) => true,
            Some(ahead) => self.stamps.get(ahead as usize - 1) == Some(&stamp),
            None => false,
        }
    }
}
