//! What an entry of any log says.

use std::net::IpAddr;
use std::sync::Arc;

use porthole_schema::text;

/// How much of an entry's own words is kept.
const TEXT_LIMIT: usize = 32 << 10;

pub struct Event {
    pub host: Option<Arc<str>>,
    pub ts: i64,
    /// Among events of one time.
    pub order: u64,
    pub actor: Actor,
    pub what: What,
}

/// The process, as far as the entry names it.
#[derive(Clone, Default)]
pub struct Actor {
    pub pid: Option<i64>,
    /// The tool's own id for this run of this program.
    pub token: Option<String>,
    pub exe: Option<String>,
    pub parent_pid: Option<i64>,
    pub parent_exe: Option<String>,
    pub parent_cmdline: Option<String>,
}

pub enum What {
    Exec(Box<Exec>),
    Exit { code: Option<i64>, signal: Option<i64> },
    File(Box<File>),
    Connection(Box<Connection>),
    Closed { flow: Box<Connection>, bytes_out: i64, bytes_in: i64 },
    Syscall { name: String, args: Vec<i64>, result: Option<i64>, detail: Option<String> },
    Entry { kind: String, text: String },
    Gap { kind: &'static str, source: &'static str, reason: String, lost: Option<i64> },
}

#[derive(Default)]
pub struct Exec {
    pub argv: Vec<String>,
    /// The new program, if it is not the actor's.
    pub failed_on: Option<String>,
    pub requested: Option<String>,
    pub cwd: Option<String>,
    /// `uid`, `euid`, `gid`, `egid`.
    pub ids: [Option<i64>; 4],
    pub errno: i64,
    /// Whether the process is new, and no older one with its number.
    pub forked: bool,
    pub fileless: bool,
    /// Why `argv` may not be what the program got.
    pub doubt: Option<&'static str>,
}

#[derive(Default)]
pub struct File {
    pub op: &'static str,
    pub path: Option<String>,
    pub new_path: Option<String>,
    pub requested: Option<String>,
    pub from_kernel: bool,
    pub access: Option<&'static str>,
    pub inode: Option<u64>,
    pub errno: Option<i64>,
    pub created: bool,
    pub flags: Option<i64>,
    pub mode: Option<i64>,
    pub detail: Option<String>,
    pub syscall: String,
}

pub type Address = (IpAddr, Option<i64>);

#[derive(Default)]
pub struct Connection {
    pub op: &'static str,
    pub protocol: Option<String>,
    pub local: Option<Address>,
    pub remote: Option<Address>,
    pub socket_path: Option<String>,
    pub errno: Option<i64>,
    pub denied: bool,
}

impl Event {
    pub fn new(host: Option<Arc<str>>, ts: i64, what: What) -> Self {
        Self { host, ts, order: 0, actor: Actor::default(), what }
    }
}

impl What {
    pub fn entry(kind: &str, words: &str) -> Self {
        Self::Entry { kind: kind.to_owned(), text: text::shorten(words, TEXT_LIMIT).into_owned() }
    }
}

/// A name after its folder, by text alone. With no folder, a relative name has lost its start.
pub fn joined(folder: Option<&str>, name: &str) -> String {
    let folder = if name.starts_with('/') { "" } else { folder.unwrap_or("…") };
    let mut parts = Vec::from_iter(folder.trim_end_matches('/').split('/'));
    for part in name.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match part {
            ".." => parts.truncate(parts.len().saturating_sub(1).max(1)),
            _ => parts.push(part),
        }
    }
    if parts == [""] { "/".to_owned() } else { parts.join("/") }
}

/// `open`'s flags by name, as `ausearch -i` and Falco write them.
pub fn open_flags(names: &str) -> Option<i64> {
    let known = [
        ("O_RDONLY", 0),
        ("O_WRONLY", 1),
        ("O_RDWR", 2),
        ("O_CREAT", 0o100),
        ("O_EXCL", 0o200),
        ("O_TRUNC", 0o1000),
        ("O_APPEND", 0o2000),
        ("O_PATH", O_PATH),
    ];
    let values = names.split('|').filter_map(|name| known.iter().find(|it| it.0 == name));
    names.starts_with("O_").then(|| values.fold(0, |flags, (_, value)| flags | value))
}

const O_PATH: i64 = 0o10000000;

pub fn access(flags: i64) -> Option<&'static str> {
    ["r", "w", "rw"].get(flags as usize & 3).copied().filter(|_| flags & O_PATH == 0)
}

pub fn errno_named(name: &str) -> Option<i64> {
    (1..=133).find(|&number| syscalls::Errno::new(number).name() == Some(name)).map(i64::from)
}

pub fn signal_named(name: &str) -> Option<i64> {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = name.strip_prefix("SIG")?;
    (1..).zip(NAMES.split(' ')).find(|it| it.1 == name).map(|it| it.0)
}

/// A connect that is still under way has no outcome.
pub fn connect_outcome(errno: Option<i64>) -> Option<i64> {
    errno.filter(|&errno| errno != i64::from(syscalls::Errno::EINPROGRESS.into_raw()))
}
