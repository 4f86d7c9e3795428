//! Every message, and what a launch says.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Bytes, Following, Hello, Receipt, Welcome};

/// The bytes of one stream that may be sent and not yet consumed. A stream that its reader has
/// stopped reading therefore never blocks the connection.
pub const STREAM_WINDOW: usize = 256 << 10;
/// The name of the virtio-serial port that carries the wire.
pub const PORT_NAME: &str = "porthole";

#[derive(Debug, Serialize, Deserialize)]
pub enum ToHost<'a> {
    /// The probes are loaded, and the command is about to start.
    Ready {
        kernel: &'a str,
        /// Which are attached, or why none is.
        probes: Result<&'a str, &'a str>,
    },
    /// `number` counts batches from 0. `sent_at` is on the clock of the events.
    Events {
        number: u64,
        sent_at: u64,
        clock: ClockPair,
        events: Bytes<'a>,
    },
    Output(Stream, Bytes<'a>),
    /// This many more bytes of input may be sent.
    InputConsumed(u32),
    /// The command could not be started.
    NotStarted {
        errno: i32,
    },
    /// The command ended with this status, as `wait` gives it, and everything has been sent.
    Finished {
        status: i32,
    },
    Failed(&'a str),
    /// A message from the probes or their loader.
    Log(&'a str),
    /// A guest's sensor says this every second, however busy it is.
    Alive,
    /// The workload has met a limit this many more times.
    Limited {
        limit: Limit,
        times: u64,
    },
    /// In place of `Ready`, from a sensor that runs as a service.
    Hello(Box<Hello>),
    /// Events that list the processes which were living before the first batch of a new session.
    Living {
        clock: ClockPair,
        events: Bytes<'a>,
    },
    /// A service has sent all that happened before this time. It is its heartbeat too.
    Quiet {
        at: u64,
        clock: ClockPair,
    },
    /// All that happened before `Detach` has been sent.
    Detached,
    /// A service has been told to stop, and has sent everything.
    Stopped {
        is_at_shutdown: bool,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    Processes,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToSensor<'a> {
    Launch(Box<Launch>),
    /// The host's clock, in nanoseconds since 1970. It is also the host's heartbeat.
    Clock(i64),
    Input(#[serde(borrow)] Bytes<'a>),
    InputEnded,
    OutputConsumed(Stream, u32),
    /// Nobody reads this stream any more.
    OutputClosed(Stream),
    Resize(WindowSize),
    Signal(i32),
    /// Whether the store's disk is full. While it is, the workload is paused as for a full ring.
    DiskFull(bool),
    /// In place of a launch: record whatever the host puts in the cgroup, until `Kill`.
    Watch(Recording),
    Freeze(bool),
    Kill,
    /// In place of a launch: record processes that are running, until `Detach`.
    Follow(Box<Following>),
    Welcome(Box<Welcome>),
    Receipt(Box<Receipt>),
    Detach,
}

/// The last `Clock` that the sensor received, and its own clock at that moment.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ClockPair {
    pub host: i64,
    pub sensor: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
    Terminal,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub command: Command,
    pub recording: Recording,
    pub capture: Capture,
    /// What to mount first, when the sensor is a guest's init.
    pub machine: Option<Machine>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub argv: Vec<Vec<u8>>,
    pub env: Vec<(Vec<u8>, Vec<u8>)>,
    pub cwd: Vec<u8>,
    /// The user and group, or `None` to keep the sensor's.
    pub ids: Option<(u32, u32)>,
    pub umask: u32,
    pub terminal: Option<Terminal>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terminal {
    /// Which of standard input, output and error are the terminal. The others are pipes.
    pub streams: [bool; 3],
    pub size: WindowSize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Recording {
    pub all_syscalls: bool,
    /// Whether to load fentry programs where the kernel takes them.
    pub hooks: bool,
    pub overflow: Overflow,
    /// Of each ring: a power of two.
    pub ring_bytes: u32,
    pub max_processes: u32,
}

/// Which content the sensor reads. By default, none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    pub net: bool,
    pub tls: bool,
    pub pipes: bool,
    pub environments: bool,
    pub packages: bool,
    /// Files in this folder are read up to [`WORKSPACE_READ_LIMIT`].
    pub workspace: Option<Vec<u8>>,
    /// Those with one of these in their paths are read up to [`KEYS_READ_LIMIT`]. A NUL stands for the end.
    pub key_marks: Vec<Vec<u8>>,
}

pub const WORKSPACE_READ_LIMIT: u64 = 64 << 10;
pub const KEYS_READ_LIMIT: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Overflow {
    Pause { limit_ms: Option<u64> },
    Drop,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    pub root: Root,
    /// Outer mounts come before those inside them.
    pub mounts: Vec<Mount>,
    pub home: Vec<u8>,
    pub hostname: String,
    pub interface: Option<Interface>,
    pub bounds: Bounds,
    /// If not, the sensor only runs the command.
    pub loads_probes: bool,
    pub gateway: Option<Gateway>,
}

/// What a guest needs to use the host's gateway.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gateway {
    /// The certificate to trust, as PEM.
    pub authority: String,
    /// Those of 127.0.0.1 that lead to the host's.
    pub loopback_ports: Vec<u16>,
    pub rules_on_tools: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface {
    /// Each with the length of its prefix.
    pub addresses: Vec<(IpAddr, u8)>,
    pub gateways: Vec<IpAddr>,
    pub resolver: Option<IpAddr>,
    /// If not, the other end takes every packet, and needs no ARP.
    pub has_neighbours: bool,
}

/// The part of the policy that is set in the guest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bounds {
    /// Thousandths of a processor.
    pub millicpus: Option<u32>,
    pub memory: Option<u64>,
    pub processes: Option<u32>,
    pub disk: Option<u64>,
    pub syscalls: Vec<u32>,
    pub hidden: Vec<String>,
    pub read_only: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Root {
    /// Memory, filled from the initramfs's `/skeleton`.
    Skeleton,
    /// The virtio-fs share with this tag, under a writable layer in memory.
    Share(String),
    /// The first disk, as ext4, under a writable layer in memory.
    Disk,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub tag: String,
    /// Mount this one file of the share, not all of it.
    pub file: Option<Vec<u8>>,
    pub target: Vec<u8>,
    pub mode: MountMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountMode {
    ReadOnly,
    ReadWrite,
    /// Writable in the guest, with the changes kept in its memory.
    Copy,
}
