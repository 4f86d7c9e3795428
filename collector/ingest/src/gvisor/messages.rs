//! The fields of gVisor's messages that are read. Texts are bytes, since none is trusted.

use prost::Message;

/// What a packet's header says that it holds.
pub mod kind {
    pub const CONTAINER_START: u16 = 1;
    pub const CLONE: u16 = 2;
    pub const LOADED: u16 = 3;
    pub const PROCESS_EXIT: u16 = 4;
    pub const THREAD_EXIT: u16 = 5;
    /// From here on, each is a system call.
    pub const RAW: u16 = 6;
    pub const OPEN: u16 = 7;
    pub const CONNECT: u16 = 10;
    pub const EXECVE: u16 = 11;
    pub const SOCKET: u16 = 12;
    pub const CHDIR: u16 = 13;
    pub const DUP: u16 = 19;
    pub const CHROOT: u16 = 21;
    pub const BIND: u16 = 24;
    pub const ACCEPT: u16 = 25;
    pub const SOCKETPAIR: u16 = 33;
    pub const WRITE: u16 = 34;
}

#[derive(Message)]
pub struct Handshake {
    #[prost(uint32, tag = "1")]
    pub version: u32,
}

/// What every message begins with.
#[derive(Message)]
pub struct Head {
    #[prost(message, optional, tag = "1")]
    pub context: Option<Context>,
}

#[derive(Message)]
pub struct Context {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(uint32, tag = "2")]
    pub thread: u32,
    #[prost(uint32, tag = "4")]
    pub pid: u32,
    #[prost(uint64, tag = "5")]
    pub started_at: u64,
    #[prost(message, optional, tag = "7")]
    pub ids: Option<Ids>,
    #[prost(bytes = "vec", tag = "8")]
    pub cwd: Vec<u8>,
}

#[derive(Clone, Copy, Message)]
pub struct Ids {
    #[prost(uint32, tag = "1")]
    pub uid: u32,
    #[prost(uint32, tag = "2")]
    pub euid: u32,
    #[prost(uint32, tag = "4")]
    pub gid: u32,
    #[prost(uint32, tag = "5")]
    pub egid: u32,
}

/// What every system call has next. There is no outcome as a call begins.
#[derive(Message)]
pub struct Call {
    #[prost(message, optional, tag = "2")]
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Message)]
pub struct Outcome {
    #[prost(int64, tag = "1")]
    pub result: i64,
    #[prost(uint32, tag = "2")]
    pub code: u32,
}

impl Outcome {
    pub fn errno(self) -> u32 {
        match self.code {
            // The kernel's own codes for a call that a signal interrupted.
            512..=516 => libc::EINTR as u32,
            code => code,
        }
    }

    /// The descriptor that the call made.
    pub fn fd(self) -> Option<i32> {
        (self.code == 0).then_some(self.result as i32)
    }
}

#[derive(Message)]
pub struct ContainerStart {
    #[prost(bytes = "vec", tag = "3")]
    pub cwd: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = "4")]
    pub argv: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "5")]
    pub environment: Vec<Vec<u8>>,
    #[prost(bool, tag = "6")]
    pub has_terminal: bool,
}

#[derive(Message)]
pub struct Cloned {
    #[prost(uint32, tag = "4")]
    pub pid: u32,
    #[prost(uint64, tag = "5")]
    pub started_at: u64,
    #[prost(uint64, tag = "6")]
    pub flags: u64,
}

/// An exec that can no longer fail. For a `#!` script, all of it is the script's.
#[derive(Message)]
pub struct Loaded {
    #[prost(bytes = "vec", tag = "2")]
    pub path: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub argv: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "4")]
    pub environment: Vec<Vec<u8>>,
    #[prost(bytes = "vec", tag = "8")]
    pub sha256: Vec<u8>,
}

#[derive(Message)]
pub struct Exit {
    #[prost(int32, tag = "2")]
    pub status: i32,
}

/// Any call, as its registers alone.
#[derive(Message)]
pub struct Raw {
    #[prost(uint32, tag = "4")]
    pub number: u32,
    #[prost(int64, tag = "5")]
    pub first: i64,
    #[prost(int64, tag = "6")]
    pub second: i64,
    #[prost(int64, tag = "7")]
    pub third: i64,
    #[prost(int64, tag = "8")]
    pub fourth: i64,
    #[prost(int64, tag = "9")]
    pub fifth: i64,
    #[prost(int64, tag = "10")]
    pub sixth: i64,
}

impl Raw {
    pub fn args(&self) -> [i64; 6] {
        [self.first, self.second, self.third, self.fourth, self.fifth, self.sixth]
    }
}

/// An open, or a `chdir`, which has no flags or mode.
#[derive(Message)]
pub struct Named {
    #[prost(uint32, tag = "3")]
    pub number: u32,
    #[prost(int32, tag = "4")]
    pub fd: i32,
    #[prost(bytes = "vec", tag = "5")]
    pub fd_path: Vec<u8>,
    #[prost(bytes = "vec", tag = "6")]
    pub name: Vec<u8>,
    #[prost(uint32, tag = "7")]
    pub flags: u32,
    #[prost(uint32, tag = "8")]
    pub mode: u32,
}

#[derive(Message)]
pub struct Chroot {
    #[prost(uint32, tag = "3")]
    pub number: u32,
    #[prost(bytes = "vec", tag = "4")]
    pub name: Vec<u8>,
}

#[derive(Message)]
pub struct Execve {
    #[prost(bytes = "vec", tag = "5")]
    pub fd_path: Vec<u8>,
    #[prost(bytes = "vec", tag = "6")]
    pub name: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = "7")]
    pub argv: Vec<Vec<u8>>,
}

/// `socket`, or `socketpair` with its two ends.
#[derive(Message)]
pub struct NewSocket {
    #[prost(uint32, tag = "3")]
    pub number: u32,
    #[prost(int32, tag = "4")]
    pub family: i32,
    #[prost(int32, tag = "5")]
    pub style: i32,
    #[prost(int32, tag = "6")]
    pub protocol: i32,
    #[prost(int32, tag = "7")]
    pub one_end: i32,
    #[prost(int32, tag = "8")]
    pub other_end: i32,
}

/// `connect`, `bind` or `accept`.
#[derive(Message)]
pub struct Addressed {
    #[prost(int32, tag = "4")]
    pub fd: i32,
    #[prost(bytes = "vec", tag = "5")]
    pub fd_path: Vec<u8>,
    #[prost(bytes = "vec", tag = "6")]
    pub address: Vec<u8>,
}

#[derive(Message)]
pub struct Dup {
    #[prost(int32, tag = "4")]
    pub fd: i32,
    #[prost(bytes = "vec", tag = "6")]
    pub fd_path: Vec<u8>,
}

#[derive(Message)]
pub struct Write {
    #[prost(bytes = "vec", tag = "5")]
    pub fd_path: Vec<u8>,
}
