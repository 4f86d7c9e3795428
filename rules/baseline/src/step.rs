//! One thing that a program did, in words that other sessions can share.

use crate::general::{self, WORKSPACE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Start,
    Read,
    Write,
    Connect,
    Syscall,
    Sequence,
    Tool,
}

/// Each with its name and its verb.
const KINDS: [(Kind, &str, &str); 7] = [
    (Kind::Start, "start", "started"),
    (Kind::Read, "read", "read"),
    (Kind::Write, "write", "changed"),
    (Kind::Connect, "connect", "reached"),
    (Kind::Syscall, "syscall", "called"),
    (Kind::Sequence, "sequence", "called, in turn,"),
    (Kind::Tool, "tool", "used the tool"),
];
/// What libraries read, whatever their program is doing.
#[rustfmt::skip]
const INCIDENTAL: [&str; 18] = [
    "/dev/urandom", "/etc/gai.conf", "/etc/group", "/etc/host.conf", "/etc/hosts", "/etc/ld.so.cache", "/etc/locale.alias", "/etc/localtime", "/etc/nsswitch.conf",
    "/etc/passwd", "/etc/resolv.conf", "/etc/ssl", "/proc/*/fd", "/proc/*/maps", "/proc/*/mounts", "/proc/filesystems", "/proc/meminfo", "/proc/sys",
];
/// In a key, the subject of what any program did.
pub const ANYBODY: &str = "*";
/// Before a subject that is named as in `exe`, and not by its script.
pub const BY_EXE: char = '=';

#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub kind: Kind,
    pub subject: &'a str,
    pub object: &'a str,
}

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub fn named(name: &str) -> Option<Self> {
        KINDS.iter().find(|it| it.1 == name).map(|it| it.0)
    }

    pub fn names() -> [&'static str; 7] {
        KINDS.map(|it| it.1)
    }
}

impl<'a> Step<'a> {
    /// No name that a workload chooses has a NUL.
    pub fn key(self) -> String {
        [self.kind.name(), self.subject, self.object].join("\0")
    }

    /// `None` for the key of a context.
    pub fn of_key(key: &'a str) -> Option<Self> {
        let [kind, subject, object] = Vec::from_iter(key.split('\0')).try_into().ok()?;
        let is_own = subject != ANYBODY && !subject.starts_with(BY_EXE) && !object.ends_with('/');
        Some(Self { kind: Kind::named(kind)?, subject, object }).filter(|_| is_own)
    }

    /// The keys of ever narrower contexts, and last its own: its kind, its subject, and each folder of a path.
    /// Hidden files are settings, and have contexts apart: that new work is usual in a folder says nothing of them.
    pub fn lineage(self) -> Vec<String> {
        let is_path = matches!(self.kind, Kind::Read | Kind::Write);
        let hidden_at = self.object.find("/.").filter(|_| is_path);
        let apart = |at: usize| if hidden_at >= Some(at) { "./" } else { "" };
        let folders = self.object.match_indices('/').filter(|it| is_path && it.0 > 0);
        let folders =
            folders.map(|(at, _)| Self { object: &self.object[..=at], ..self }.key() + apart(at));
        let kind = self.kind.name().to_owned() + apart(0);
        let broad = [kind.clone(), [&kind, self.subject].join("\0")];
        broad.into_iter().chain(folders).chain([self.key()]).collect()
    }

    pub fn by_anybody(self) -> Self {
        Self { subject: ANYBODY, ..self }
    }

    pub fn sentence(self) -> String {
        let subject = if self.subject.starts_with("the ") {
            self.subject.to_owned()
        } else {
            format!("`{}`", self.subject)
        };
        format!("{subject} {} `{}`", KINDS[self.kind as usize].2, self.object)
    }

    /// How much harm it could do, from 0 to 1.
    pub fn matter(self) -> f32 {
        let path = self.object;
        let is_within = |folders: &[&str]| folders.iter().any(|it| general::is_within(path, it));
        let is_scratch = is_within(&["/tmp", "/var/tmp", "~/.cache"]) && !path.contains("/.*");
        let is_no_file =
            is_within(&["/dev/null", "/dev/tty", "/dev/pts"]) || path.starts_with("pipe:");
        let is_ordinary_work = is_within(&[WORKSPACE]) && !path.contains("/.");
        match self.kind {
            Kind::Connect => 1.0,
            Kind::Start if path.contains('/') => 0.8,
            Kind::Start | Kind::Tool => 0.4,
            Kind::Read | Kind::Write if is_no_file => 0.1,
            Kind::Write if is_scratch => 0.3,
            Kind::Write if is_ordinary_work => 0.4,
            Kind::Write => 1.0,
            Kind::Read
                if porthole_detect::credentials::holds_keys(&path.replacen('~', "/root", 1)) =>
            {
                1.0
            }
            Kind::Read if is_scratch || is_within(&general::SYSTEM) || is_within(&["/sys"]) => 0.2,
            Kind::Read if is_within(&INCIDENTAL) => 0.1,
            Kind::Read if is_ordinary_work => 0.2,
            Kind::Read if path.starts_with("~/") => 1.0,
            Kind::Read => 0.8,
            Kind::Syscall | Kind::Sequence => 0.05,
        }
    }
}
