//! Each process's serial number, and what is known of its descriptors.

use porthole_abi::recent::Recent;
use porthole_abi::wire::{Event, Protocol, Standard, What};

use super::messages::{Cloned, Context};

/// One that this many others have been busier than is forgotten, and comes back as a new one.
const REMEMBERED: usize = 1 << 15;
const FRESH_LIMIT: usize = 128;

/// Who did something, and when.
#[derive(Clone, Copy, Default)]
pub struct Actor {
    pub ts: u64,
    pub serial: u64,
    pub pid: u32,
    pub thread: u32,
}

impl Actor {
    pub fn report(self, what: What, batch: &mut Vec<u8>) {
        Event { ts: self.ts, process: self.serial, pid: self.pid, what }.append_to(batch);
    }

    pub fn is_thread(self, other: Self) -> bool {
        (self.serial, self.thread) == (other.serial, other.thread)
    }
}

#[derive(Clone)]
pub struct Process {
    pub serial: u64,
    /// Standard input and output.
    pub streams: [Standard; 2],
    has_terminal: bool,
    /// Sockets that no message has named yet, by descriptor, oldest first.
    fresh: Vec<(i32, Protocol)>,
}

impl Process {
    pub fn give_terminal(&mut self) {
        (self.has_terminal, self.streams) = (true, [Standard::Tty; 2]);
    }

    /// `fd` is now the file that gVisor calls `path`.
    pub fn has_file(&mut self, fd: i32, path: &[u8]) {
        let stream = match path {
            b"/dev/null" => Standard::Null,
            b"/dev/tty" | b"/dev/ptmx" => Standard::Tty,
            _ if path.starts_with(b"/dev/pts/") => Standard::Tty,
            _ if path.starts_with(b"host:") && self.has_terminal => Standard::Tty,
            _ if path.starts_with(b"/dev/") && !path.starts_with(b"/dev/shm/") => Standard::Device,
            // gVisor does not give the inode.
            [b'/', ..] => Standard::File(0),
            _ => inode("pipe", path).map_or(Standard::Unknown, Standard::Pipe),
        };
        self.replace(fd, stream);
    }

    pub fn has_socket(&mut self, fd: i32, protocol: Protocol) {
        self.replace(
            fd,
            if protocol == Protocol::Unix { Standard::Unix } else { Standard::Socket },
        );
        if self.fresh.len() >= FRESH_LIMIT {
            self.fresh.remove(0);
        }
        self.fresh.push((fd, protocol));
    }

    pub fn take_fresh(&mut self, fd: i32) -> Option<Protocol> {
        let at = self.fresh.iter().position(|fresh| fresh.0 == fd)?;
        Some(self.fresh.remove(at).1)
    }

    fn replace(&mut self, fd: i32, stream: Standard) {
        self.take_fresh(fd);
        if let Some(standard) = self.streams.get_mut(fd as usize) {
            *standard = stream;
        }
    }
}

/// The number in a name such as `pipe:[7]`.
pub fn inode(kind: &str, path: &[u8]) -> Option<u64> {
    let number = path.strip_prefix(kind.as_bytes())?.strip_prefix(b":[")?.strip_suffix(b"]")?;
    str::from_utf8(number).ok()?.parse().ok()
}

pub struct Processes {
    /// By pid and time of start, since a pid is used again.
    living: Recent<(u32, u64), Process>,
    last_serial: u64,
}

impl Default for Processes {
    fn default() -> Self {
        Self { living: Recent::new(REMEMBERED), last_serial: 0 }
    }
}

impl Processes {
    /// The process of a message, and whether it was unknown. If so, it starts now, with no parent.
    pub fn of(
        &mut self,
        context: &Context,
        is_starting: bool,
        ts: u64,
        batch: &mut Vec<u8>,
    ) -> (&mut Process, bool) {
        let key = (context.pid, context.started_at);
        let is_new = self.living.get(&key).is_none();
        if is_new {
            let nobody = Process {
                serial: 0,
                streams: [Standard::Unknown; 2],
                has_terminal: false,
                fresh: Vec::new(),
            };
            self.start(key, nobody, is_starting, ts, batch);
        }
        (self.living.get_mut(&key).expect("it is there, or was just added"), is_new)
    }

    pub fn fork(&mut self, parent: Process, child: &Cloned, ts: u64, batch: &mut Vec<u8>) {
        self.start((child.pid, child.started_at), parent, true, ts, batch);
    }

    pub fn forget(&mut self, context: &Context) {
        self.living.remove(&(context.pid, context.started_at));
    }

    fn start(
        &mut self,
        key: (u32, u64),
        parent: Process,
        is_starting: bool,
        ts: u64,
        batch: &mut Vec<u8>,
    ) {
        self.last_serial += 1;
        let (serial, pid) = (self.last_serial, key.0);
        let started = match is_starting {
            true => What::Started { parent: parent.serial, inner_pid: pid },
            false => {
                What::Running { parent: 0, inner_pid: pid, exe: None, argv: Default::default() }
            }
        };
        Actor { ts, serial, pid, thread: pid }.report(started, batch);
        self.living.insert(key, Process { serial, ..parent });
    }
}
