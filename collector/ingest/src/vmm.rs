//! Picks, from the events of a VMM and its helpers, those that none of them has a reason for.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use porthole_abi::slot;
use porthole_abi::wire::{Bytes, Event, File, GapKind, PathSource, Protocol, SocketOp, What};
use porthole_schema::tables::{Gap, Vmm};
use porthole_schema::{Origin, Rows, text};

/// Different ones. One row is enough for a finding.
const ROWS_LIMIT: usize = 10_000;
const TRACING: [&str; 4] = ["ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd"];
/// What a C library reads when it first needs a thread, a zone or more memory.
const FOR_ANY_PROGRAM: [&str; 7] = [
    "/proc/sys/vm",
    "/proc/meminfo",
    "/proc/stat",
    "/sys/devices/system/cpu",
    "/sys/kernel/mm",
    "/etc/localtime",
    "/usr/share/zoneinfo",
];

/// What one opens when a device is added.
const FOR_ANY_VMM: [&str; 7] = [
    "/dev/kvm",
    "/dev/net/tun",
    "/dev/vhost-net",
    "/dev/vhost-vsock",
    "/dev/userfaultfd",
    "/dev/null",
    "/dev/urandom",
];

/// One of the processes that run a guest.
#[derive(Default)]
pub struct Part {
    pub exe: Option<String>,
    /// Its path, and the share itself, which can be moved.
    pub share: Option<(PathBuf, std::fs::File)>,
    pub may_dial: bool,
    /// For a VMM that somebody else manages: the folders that it keeps its disks, sockets and snapshots in.
    pub folders: Option<HashSet<PathBuf>>,
}

pub struct VmmWatch {
    /// By `pid`.
    parts: HashMap<u32, Part>,
    seen: HashSet<(u32, &'static str, String)>,
}

fn text_of(bytes: Option<Bytes>) -> String {
    text::from_bytes(bytes.unwrap_or_default().0).into_owned()
}

impl Part {
    fn keeps(&self, path: Option<Bytes>) -> bool {
        let path = Path::new(OsStr::from_bytes(path.unwrap_or_default().0));
        let is_in = |folder: &Path| {
            self.folders.as_ref().is_some_and(|all| all.contains(folder) || folder == Path::new(""))
        };
        path.parent().is_some_and(is_in)
            || (self.folders.is_some() && FOR_ANY_VMM.iter().any(|it| path == Path::new(it)))
    }
}

impl VmmWatch {
    pub fn new(parts: HashMap<u32, Part>) -> Self {
        Self { parts, seen: HashSet::new() }
    }

    /// What it did, and to what, if that is unexpected and new.
    pub fn judge(&mut self, event: &Event) -> Option<(&'static str, String)> {
        let stranger = Part::default();
        let part = self.parts.get(&event.pid).unwrap_or(&stranger);
        let (op, detail) = match &event.what {
            What::Exec(exec) => ("exec", text_of(exec.exe.or(exec.requested))),
            What::File(file) if !is_expected(file, part, event.pid) => {
                (file.op.name(), text_of(file.path.or(file.requested)))
            }
            What::Connection(it) if it.protocol == Protocol::Unix => {
                let is_unexpected = match it.op {
                    SocketOp::Connect => !part.keeps(it.socket_path),
                    // Those that Porthole starts are given their sockets ready-made.
                    SocketOp::Accept => part.folders.is_none(),
                    _ => false,
                };
                is_unexpected.then(|| ("connect", text_of(it.socket_path)))?
            }
            What::Connection(it) if !part.may_dial => {
                let peer = it.remote.ip.map(|ip| ip.to_string()).unwrap_or_default();
                ("connect", format!("{peer} port {}", it.remote.port.unwrap_or(0)))
            }
            What::Syscall { slot, .. } if TRACING.contains(&slot::name(*slot)) => {
                ("ptrace", slot::name(*slot).to_owned())
            }
            What::Gap { kind: GapKind::Lost, reason, .. } => ("", (*reason).to_owned()),
            _ => return None,
        };
        match self.seen.len() {
            ROWS_LIMIT.. => None,
            _ => self.seen.insert((event.pid, op, detail.clone())).then_some((op, detail)),
        }
    }

    pub fn add(&self, pid: u32, (op, detail): (&str, String), rows: &mut Rows) {
        let gap = |reason| Gap { kind: "unwatched", reason, source: "vmm", ..Gap::default() };
        let exe = self.parts.get(&pid).and_then(|part| part.exe.as_deref());
        match op {
            "" => rows.push(Origin::host_now(), gap(&detail)),
            _ => rows.push(
                Origin { pid: Some(pid.into()), exe, ..Origin::host_now() },
                Vmm { op, detail: &detail, ..Vmm::default() },
            ),
        }
        if self.seen.len() == ROWS_LIMIT {
            rows.push(Origin::host_now(), gap("the VMM did more than 10,000 unexpected things"));
        }
    }
}

fn is_expected(file: &File, part: &Part, pid: u32) -> bool {
    let path = Path::new(OsStr::from_bytes(file.path.unwrap_or_default().0));
    let is_under = |folder: &str| path.starts_with(folder);
    if part.keeps(file.path)
        || is_under(&format!("/proc/{pid}"))
        || is_under("/proc/self")
        || (!file.writes && FOR_ANY_PROGRAM.into_iter().any(is_under))
    {
        return true;
    }
    // A file server follows no link, but a path that is only looked up afterwards may have.
    let is_in =
        |share: &Path| path.starts_with(share) || (share.is_file() && share.parent() == Some(path));
    part.share.as_ref().is_some_and(|(first_path, share)| {
        file.source != PathSource::Kernel
            || is_in(first_path)
            || std::fs::read_link(format!("/proc/self/fd/{}", share.as_raw_fd()))
                .is_ok_and(|now| is_in(&now))
    })
}
