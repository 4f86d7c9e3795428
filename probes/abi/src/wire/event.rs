//! What a sensor reports. A batch is events one after another, each encoded by itself.

use std::net::IpAddr;

use serde::{Deserialize, Serialize, Serializer};

use crate::FileOp;

/// Bytes that are copied whole. A plain slice would be encoded one byte at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Bytes<'a>(pub &'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Event<'a> {
    /// The sensor's monotonic clock, in nanoseconds.
    pub ts: u64,
    /// The process's serial number, or 0 for none.
    pub process: u64,
    pub pid: u32,
    #[serde(borrow)]
    pub what: What<'a>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum What<'a> {
    Started {
        parent: u64,
        inner_pid: u32,
    },
    /// `status` is as `wait` gives it.
    Ended {
        status: i32,
    },
    Exec(#[serde(borrow)] Exec<'a>),
    File(File<'a>),
    Connection(Connection<'a>),
    Traffic {
        flow: u64,
        bytes_out: u64,
        bytes_in: u64,
        closed: bool,
    },
    Syscall {
        slot: u32,
        args: [i64; 6],
        result: Option<i64>,
        compat: bool,
        detail: Option<Bytes<'a>>,
    },
    Counted {
        slot: u32,
        count: u32,
    },
    Paused {
        until: u64,
        cause: PauseCause,
    },
    Gap {
        kind: GapKind,
        source: &'a str,
        reason: &'a str,
        lost: Option<u64>,
        until: Option<u64>,
    },
    /// `missing` bytes come after these, and were not read.
    Content {
        channel: Channel,
        outgoing: bool,
        bytes: Bytes<'a>,
        missing: u64,
    },
    /// A flow has begun to speak TLS.
    Encrypted {
        flow: u64,
    },
    /// The start of a file that was opened for reading, the first time that it has these bytes.
    FileRead {
        path: Bytes<'a>,
        bytes: Bytes<'a>,
        size: u64,
    },
    Package {
        ecosystem: Ecosystem,
        name: &'a str,
        version: &'a str,
        path: Bytes<'a>,
        is_installed: bool,
    },
    /// In place of `Started`, for a process whose start was not seen. `argv` is as in an exec.
    Running {
        parent: u64,
        inner_pid: u32,
        exe: Option<Bytes<'a>>,
        argv: Bytes<'a>,
    },
    Container(Box<Container>),
}

/// What a container's first program was given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Container {
    /// Its path, or else its name.
    pub runtime: Option<String>,
    /// The bounding set, or 0 in a user namespace.
    pub capabilities: u64,
    pub has_seccomp: bool,
    /// Each is where the container has it, or else the host's path.
    pub engine_socket: Option<String>,
    pub host_root: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum PauseCause {
    FullRing,
    FullDisk,
    NewLibrary,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Channel {
    /// These two have a flow.
    Net(u64),
    Tls(u64),
    Pipe(u64),
    /// That of the process's next exec, with a NUL after each variable.
    Environment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Ecosystem {
    Npm,
    Python,
    Cargo,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum GapKind {
    Lost,
    Cut,
    Unwatched,
}

/// How a path is known, from the most certain to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PathSource {
    Kernel,
    Lookup,
    Joined,
    Unreadable,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Exec<'a> {
    #[serde(borrow)]
    pub exe: Option<Bytes<'a>>,
    pub source: PathSource,
    pub requested: Option<Bytes<'a>>,
    pub script: Option<Bytes<'a>>,
    pub cwd: Bytes<'a>,
    /// With a NUL after each argument, unless the last is cut.
    pub argv: Bytes<'a>,
    pub argv_bytes: Option<u64>,
    pub uid: u32,
    pub euid: u32,
    pub gid: u32,
    pub egid: u32,
    pub errno: u32,
    pub sha256: Option<[u8; 32]>,
    pub inode: Option<u64>,
    pub stdin: Standard,
    pub stdout: Standard,
    pub fileless: bool,
    pub path_cut: bool,
}

/// What a standard stream is. A pipe and a file come with their inode.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Standard {
    Closed,
    Tty,
    Pipe(u64),
    Socket,
    Unix,
    File(u64),
    Null,
    Device,
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct File<'a> {
    pub op: FileOp,
    /// `None` for io_uring.
    pub slot: Option<u32>,
    #[serde(borrow)]
    pub path: Option<Bytes<'a>>,
    pub source: PathSource,
    pub new_path: Option<Bytes<'a>>,
    pub requested: Option<Bytes<'a>>,
    pub inode: Option<u64>,
    pub errno: Option<u32>,
    pub reads: bool,
    pub writes: bool,
    pub created: bool,
    pub flags: Option<u32>,
    pub mode: Option<u32>,
    pub detail: Option<Bytes<'a>>,
    pub cut: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Connection<'a> {
    pub flow: u64,
    pub op: SocketOp,
    pub outgoing: bool,
    pub protocol: Protocol,
    pub local: Endpoint,
    pub remote: Endpoint,
    /// A Unix socket's name. An abstract one begins with `@`.
    #[serde(borrow)]
    pub socket_path: Option<Bytes<'a>>,
    pub errno: u32,
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub ip: Option<IpAddr>,
    pub port: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketOp {
    Connect,
    Accept,
    Send,
    Receive,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
    Unix,
    Icmp,
    Sctp,
    Raw,
    Packet,
    Vsock,
    Other,
}

/// For a connection whose start nobody saw: the end with a port that kernels hand out is taken to have dialled.
pub fn seems_outgoing(own_port: u16, peer_port: u16) -> Option<bool> {
    let [own, peer] = [own_port, peer_port].map(|port| port >= 32768);
    (own != peer).then_some(own)
}

impl Event<'_> {
    pub fn append_to(&self, batch: &mut Vec<u8>) {
        *batch = postcard::to_extend(self, std::mem::take(batch)).expect("a Vec takes any event");
    }
}

/// The events of a batch. It ends after the first that is malformed.
pub struct Events<'a>(&'a [u8]);

impl<'a> Events<'a> {
    pub fn new(batch: &'a [u8]) -> Self {
        Self(batch)
    }
}

impl<'a> Iterator for Events<'a> {
    type Item = Result<Event<'a>, super::Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = Some(std::mem::take(&mut self.0)).filter(|batch| !batch.is_empty())?;
        Some(postcard::take_from_bytes(batch).map_err(Into::into).map(|(event, rest)| {
            self.0 = rest;
            event
        }))
    }
}
