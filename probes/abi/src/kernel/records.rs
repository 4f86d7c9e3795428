//! A ring record is a [`Header`], the body that its kind names, and any number of fields.
//! A field is a [`Field`] and its bytes, padded to a multiple of 8.

use crate::slot;

pub mod kind {
    /// [`super::Fork`].
    pub const FORK: u32 = 1;
    /// [`super::Exit`], then the process's counts as they are in [`super::Process`].
    pub const EXIT: u32 = 2;
    /// [`super::Argv`], then a piece of the arguments of this thread's next `EXEC`.
    pub const ARGV: u32 = 3;
    /// [`super::Exec`].
    pub const EXEC: u32 = 4;
    /// [`super::Call`].
    pub const SYSCALL: u32 = 5;
    /// [`super::Call`].
    pub const FILE: u32 = 6;
    /// [`super::Resolved`]: what was seen in the course of this thread's next `FILE` or `URING_DONE`.
    pub const RESOLVED: u32 = 7;
    /// [`super::Socket`].
    pub const SOCKET: u32 = 8;
    /// [`super::Request`].
    pub const URING_SUBMITTED: u32 = 9;
    /// [`super::Request`].
    pub const URING_DONE: u32 = 10;
    /// [`super::Request`], for a socket operation whose result no tracepoint will show.
    pub const URING_UNSEEN: u32 = 11;
    /// [`super::Content`], then its bytes, and then room that was not used.
    pub const CONTENT: u32 = 12;
    /// [`super::Found`]. Unless an exec found it, `TARGET` is its program and `TEXT` the start of its arguments.
    pub const FOUND: u32 = 13;
}

/// What a [`Content`] is of, and so what its `channel` is.
pub mod stream {
    /// A socket's inode.
    pub const NET: u16 = 0;
    /// The inode of a pipe, or of the reading end of a socket pair.
    pub const PIPE: u16 = 1;
    /// Part of the random number in its connection's hello, and the library's `object` for it.
    pub const TLS: u16 = 2;
    /// A socket's inode. It has no bytes, and `object` is that part of the random number.
    pub const HELLO: u16 = 3;
    /// That of the process's next `EXEC`.
    pub const ENVIRONMENT: u16 = 4;
}

pub mod tag {
    /// A path as the caller gave it.
    pub const NAME: u8 = 0;
    /// What `NAME` is relative to. Like every walked path, it is its parts from the last to the
    /// first, with a NUL after each.
    pub const BASE: u8 = 1;
    pub const SECOND_NAME: u8 = 2;
    pub const SECOND_BASE: u8 = 3;
    /// The file itself, walked.
    pub const TARGET: u8 = 4;
    pub const SECOND_TARGET: u8 = 5;
    pub const TEXT: u8 = 6;
    pub const CWD: u8 = 7;
    /// A `sockaddr` as the caller gave it.
    pub const ADDRESS: u8 = 8;
    pub const UNIX_LOCAL: u8 = 9;
    pub const UNIX_PEER: u8 = 10;
    pub const COUNT: usize = 11;
}

pub mod status {
    pub const WHOLE: u8 = 0;
    pub const CUT: u8 = 1;
    pub const UNREADABLE: u8 = 2;
}

pub mod socket_op {
    pub const CONNECT: u32 = 0;
    pub const ACCEPT: u32 = 1;
    pub const SEND: u32 = 2;
    pub const RECEIVE: u32 = 3;
    pub const CLOSED: u32 = 4;
}

/// Indexes into the `COUNTERS` map.
pub mod counter {
    pub const LOST_LIFECYCLE: u32 = 0;
    pub const LOST_EXECS: u32 = 1;
    pub const LOST_FILES: u32 = 2;
    pub const LOST_CONNECTIONS: u32 = 3;
    pub const LOST_TRAFFIC: u32 = 4;
    pub const LOST_SYSCALLS: u32 = 5;
    pub const PROCESS_TABLE_FULL: u32 = 6;
    pub const SOCKET_TABLE_FULL: u32 = 7;
    /// Records that only add to another, whose row says that it is cut or less certain.
    pub const LOST_DETAIL: u32 = 8;
    /// Every record that found its ring full.
    pub const DROPS: u32 = 9;
    pub const LAST_SERIAL: u32 = 10;
    pub const LOST_CONTENT: u32 = 11;
    /// Not 0 if, since the last exec, a file was named that the sensor has not met lately.
    pub const NEWS: u32 = 12;
    pub const COUNT: u32 = 13;
}

/// The `WRITES` map counts opens for writing, by inode number modulo this.
pub const WRITE_BUCKETS: u32 = 1 << 14;
/// The most bytes of a walked path that are kept.
pub const PATH_LIMIT: u32 = 8192;

plain! {
    /// A watched process, in the `PROCESSES` map.
    pub struct Process {
        /// From 1, in the order in which processes were first seen.
        pub serial: u64,
        /// The root that the first process had, which is the sensor's too.
        pub root_mount: u64,
        pub root_dentry: u64,
        /// As the sensor sees it, at `pid_level`.
        pub pid: u32,
        pub pid_level: u32,
        pub counts: [u32; slot::CELLS],
    }

    pub struct Header {
        /// `CLOCK_MONOTONIC`.
        pub ts: u64,
        pub process: u64,
        pub kind: u32,
        pub pid: u32,
        pub thread: u32,
        /// The low bits of `counter::DROPS`. Two records with the same had none lost between them.
        pub drops: u32,
    }

    pub struct Field {
        pub tag: u8,
        pub status: u8,
        pub length: u16,
        /// For a walked path: the inode's `i_mode`.
        pub mode: u16,
        /// For a `BASE`: whether the process has the sensor's root.
        pub sensors_root: u16,
        pub inode: u64,
    }

    pub struct Fork {
        /// 0 when the parent is not watched.
        pub parent: u64,
        /// Its key in `PROCESSES`.
        pub tgid: u32,
        pub inner_pid: u32,
    }

    /// A process whose fork was not seen.
    pub struct Found {
        pub tgid: u32,
        pub inner_pid: u32,
        pub parent_pid: u32,
        pub is_listed: u32,
    }

    /// What holds a process in.
    pub struct Confinement {
        /// The bounding set, or 0 in a user namespace.
        pub capabilities: u64,
        pub seccomp_mode: u64,
    }

    pub struct Exit {
        /// As `wait` gives it.
        pub status: u64,
    }

    pub struct Argv {
        pub offset: u64,
    }

    pub struct Exec {
        /// `u64::MAX` when it is not known.
        pub argv_bytes: u64,
        pub size: u64,
        pub ctime_sec: i64,
        pub ctime_nsec: u32,
        pub links: u32,
        /// The program's bucket in `WRITES`.
        pub writes: u32,
        pub errno: u32,
        pub uid: u32,
        pub euid: u32,
        pub gid: u32,
        pub egid: u32,
        pub is_script: u64,
        pub stdin: Opened,
        pub stdout: Opened,
        pub confinement: Confinement,
    }

    /// What is behind a descriptor. Its mode is 0 if nothing is.
    pub struct Opened {
        pub inode: u64,
        pub device: u32,
        pub mode: u16,
        pub family: u16,
    }

    pub struct Call {
        pub args: [u64; 6],
        pub result: i64,
        pub slot: u32,
        pub compat: u32,
        /// For an open, the file's `f_mode`, and above it its bucket in `WRITES`. For a call that made a name, its inode.
        pub outcome: u64,
    }

    pub struct Resolved {
        pub op: u32,
        pub file_mode: u32,
    }

    pub struct Request {
        /// The request's address, which the kernel reuses once it is done.
        pub key: u64,
        /// As in [`Call`].
        pub outcome: u64,
        pub opcode: u32,
        pub result: i32,
        pub flags: u32,
        pub mode: u32,
    }

    pub struct Socket {
        pub inode: u64,
        /// Bytes moved, or minus `errno`.
        pub result: i64,
        pub local: [u8; 16],
        pub remote: [u8; 16],
        pub op: u32,
        pub family: u16,
        pub kind: u16,
        pub protocol: u16,
        /// Big-endian, like `remote_port`.
        pub local_port: u16,
        pub remote_port: u16,
        /// Whether the bytes were looked at, as those of a splice or of io_uring are not.
        pub is_seen: u16,
    }

    pub struct Content {
        pub channel: u64,
        pub object: u64,
        /// How many bytes come after these, and could not be copied.
        pub missing: u64,
        pub length: u32,
        pub stream: u16,
        pub is_outgoing: u16,
    }
}

/// A [`Call::result`] for a call that does not return.
pub const NO_RESULT: i64 = i64::MIN;
