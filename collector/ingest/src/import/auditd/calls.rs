//! What the records of one event say happened.

use std::net::IpAddr;

use porthole_schema::text;

use super::arguments;
use super::record::{Record, word};
use crate::import::event::{
    Actor, Connection, Exec, File, What, access, connect_outcome, errno_named, joined, open_flags,
    signal_named,
};

/// These only describe their event's system call.
const PARTS: [&str; 10] = [
    "SYSCALL",
    "EXECVE",
    "PATH",
    "CWD",
    "SOCKADDR",
    "PROCTITLE",
    "EOE",
    "OPENAT2",
    "BPRM_FCAPS",
    "MMAP",
];
const AT_FDCWD: i64 = -100;
const EACCES: i64 = 13;

/// Each `op` of `files`, and the calls that do it. Then the argument that is its mode, if any.
const FILE_CALLS: [(&str, &str, Option<usize>); 14] = [
    ("open", "open openat openat2 creat", None),
    ("mkdir", "mkdir mkdirat", Some(1)),
    ("mknod", "mknod mknodat", Some(1)),
    ("symlink", "symlink symlinkat", None),
    ("link", "link linkat", None),
    ("rename", "rename renameat renameat2", None),
    ("unlink", "unlink unlinkat", None),
    ("rmdir", "rmdir", None),
    ("truncate", "truncate ftruncate", None),
    ("chmod", "chmod fchmod fchmodat fchmodat2", Some(1)),
    ("chown", "chown lchown fchown fchownat", None),
    ("setxattr", "setxattr lsetxattr fsetxattr", None),
    ("chdir", "chdir fchdir", None),
    ("chroot", "chroot", None),
];

struct Call<'a> {
    records: &'a [Record<'a>],
    main: Option<&'a Record<'a>>,
    name: Option<String>,
    result: Option<i64>,
    cwd: Option<String>,
    /// By `item`.
    paths: Vec<&'a Record<'a>>,
}

/// It gives at least one thing.
pub fn understand(records: &[Record]) -> (Actor, Vec<What>) {
    let call = Call::of(records);
    let mut whats = Vec::from_iter(
        call.exec().or_else(|| call.connection()).or_else(|| call.file()).or_else(|| call.plain()),
    );
    let only_parts = whats.is_empty() && records.iter().all(|it| PARTS.contains(&it.kind));
    for record in records.iter().filter(|it| only_parts || !PARTS.contains(&it.kind)) {
        whats.extend(denial(record));
        whats.push(What::entry(record.kind, record.body));
    }
    let about = call.main.unwrap_or(&records[0]);
    let exe =
        about.text("exe", &["subj", "key", "sig", "hostname"]).filter(|exe| exe.starts_with('/'));
    (
        Actor {
            pid: about.number("pid"),
            parent_pid: about.number("ppid"),
            exe,
            ..Actor::default()
        },
        whats,
    )
}

fn syscall_name(record: &Record) -> Option<String> {
    let given = record.word("syscall")?;
    let Ok(number) = given.parse::<usize>() else { return Some(given.to_owned()) };
    let name = match record.word("arch")? {
        "c000003e" => syscalls::x86_64::Sysno::new(number).map(|it| it.name()),
        "40000003" => syscalls::x86::Sysno::new(number).map(|it| it.name()),
        "c00000b7" => syscalls::aarch64::Sysno::new(number).map(|it| it.name()),
        _ => None,
    };
    Some(name.or(word(record.enrichment, "SYSCALL")).unwrap_or("unknown").to_owned())
}

fn denial(record: &Record) -> Option<What> {
    let quoted = |key| Some(record.word(key)?.trim_matches('"'));
    let (name, result, detail) = match record.kind {
        "SECCOMP"
            if !matches!(
                record.word("code"),
                Some("0x7ffc0000" | "0x7fff0000" | "log" | "allow")
            ) =>
        {
            (syscall_name(record)?, None, "denied by seccomp".to_owned())
        }
        _ if quoted("apparmor") == Some("DENIED") => (
            quoted("operation")?.to_owned(),
            Some(-EACCES),
            format!("denied by apparmor, in the profile {}", quoted("profile")?),
        ),
        "AVC" if record.body.contains(" denied ") && record.word("permissive") != Some("1") => {
            let wanted = record.body.split_once('{')?.1.split_once('}')?.0.trim();
            (
                wanted.to_owned(),
                Some(-EACCES),
                format!("denied by selinux, in the context {}", record.word("scontext")?),
            )
        }
        _ => return None,
    };
    Some(What::Syscall { name, args: Vec::new(), result, detail: Some(detail) })
}

impl<'a> Call<'a> {
    fn of(records: &'a [Record<'a>]) -> Self {
        let first = |kind| records.iter().find(|it| it.kind == kind);
        let main = first("SYSCALL");
        let result = main.and_then(|it| it.word("exit")).and_then(|exit| {
            let word = exit.split('(').next()?;
            word.parse().ok().or_else(|| Some(-errno_named(word)?))
        });
        let mut paths = Vec::from_iter(records.iter().filter(|it| it.kind == "PATH"));
        paths.sort_by_key(|it| it.number("item"));
        Self {
            records,
            main,
            name: main.and_then(syscall_name),
            result,
            cwd: first("CWD").and_then(|it| it.text("cwd", &[])),
            paths,
        }
    }

    fn all(&self, kind: &'a str) -> impl Iterator<Item = &'a Record<'a>> {
        self.records.iter().filter(move |it| it.kind == kind)
    }

    fn errno(&self) -> Option<i64> {
        self.result.map(|result| if (-4095..0).contains(&result) { -result } else { 0 })
    }

    fn arg(&self, index: usize) -> Option<i64> {
        let (main, text) =
            self.main.and_then(|main| Some((main, main.word(&format!("a{index}"))?)))?;
        let in_base = |digits, base| u64::from_str_radix(digits, base).ok().map(|it| it as i64);
        match text.strip_prefix("0x") {
            Some(digits) => in_base(digits, 16),
            None if !main.is_interpreted => in_base(text, 16),
            None if text == "AT_FDCWD" => Some(AT_FDCWD),
            None if text == "root" => Some(0),
            None if text.starts_with('0') => in_base(text, 8),
            None => open_flags(text).or_else(|| signal_named(text)),
        }
    }

    fn exec(&self) -> Option<What> {
        let records = Vec::from_iter(self.all("EXECVE"));
        if records.is_empty() && !matches!(self.name.as_deref(), Some("execve" | "execveat")) {
            return None;
        }
        let (argv, doubt) = arguments::of(&records);
        let requested = self.paths.first().and_then(|it| name_of(it));
        let exe = self.main.and_then(|it| it.text("exe", &["subj", "key"])).unwrap_or_default();
        let errno = self.errno().unwrap_or(0);
        Some(What::Exec(Box::new(Exec {
            argv,
            failed_on: requested.as_deref().map(|name| joined(self.cwd.as_deref(), name)),
            requested,
            cwd: self.cwd.clone(),
            ids: ["uid", "euid", "gid", "egid"].map(|key| self.main?.id(key)),
            errno,
            forked: false,
            fileless: errno == 0 && (exe.starts_with("/memfd:") || exe.ends_with(" (deleted)")),
            doubt,
        })))
    }

    fn connection(&self) -> Option<What> {
        let op = match self.name.as_deref() {
            Some("connect") | None => "connect",
            Some("accept" | "accept4") => "accept",
            Some("sendto" | "sendmsg") => "send",
            Some("recvfrom" | "recvmsg") => "receive",
            _ => return None,
        };
        let peer = peer(self.all("SOCKADDR").next()?)?;
        Some(What::Connection(Box::new(Connection {
            op,
            errno: connect_outcome(self.errno()),
            ..peer
        })))
    }

    fn file(&self) -> Option<What> {
        let name = self.name.as_deref().unwrap_or("unknown");
        let known = FILE_CALLS.iter().find(|(_, calls, _)| calls.split(' ').any(|it| it == name));
        let &(op, _, mode) = known.or(self.main.is_none().then_some(&("unknown", "", None)))?;
        let kind = |it: &Record| it.word("nametype").or(it.word("objtype")).map(str::to_owned);
        let with = |wanted: &str| {
            self.paths.iter().copied().find(|it| kind(it).as_deref() == Some(wanted))
        };
        let mut own = self.paths.iter().copied().filter(|it| kind(it).as_deref() != Some("PARENT"));
        let (file, second) = match op {
            "symlink" => (with("CREATE").or(own.next_back())?, None),
            "rename" | "link" => (own.next()?, with("CREATE").or(own.next_back())),
            _ => (own.next()?, None),
        };
        // A call that ends in `at` has a folder before each name, and the log does not say which.
        let is_at = name.trim_end_matches('2').ends_with("at") && name != "creat";
        let path = |record: &Record, folder: usize| {
            let is_from_cwd =
                !is_at || self.arg(folder).is_some_and(|fd| i64::from(fd as i32) == AT_FDCWD);
            Some(joined(self.cwd.as_deref().filter(|_| is_from_cwd), &name_of(record)?))
        };
        let flags = match name {
            "open" | "openat" => self.arg(1 + usize::from(is_at)),
            "openat2" => self
                .all("OPENAT2")
                .next()
                .and_then(|it| it.word("oflag"))
                .and_then(|it| i64::from_str_radix(it, 8).ok().or(open_flags(it))),
            "creat" => open_flags("O_WRONLY|O_CREAT|O_TRUNC"),
            _ => None,
        };
        let removes_folder =
            name == "unlinkat" && self.arg(2).is_some_and(|flags| flags & 0x200 != 0);
        Some(What::File(Box::new(File {
            op: if removes_folder { "rmdir" } else { op },
            path: path(file, usize::from(op == "symlink")),
            new_path: second.and_then(|second| path(second, 2)),
            requested: name_of(file),
            from_kernel: false,
            access: flags.and_then(access),
            inode: file.word("inode").and_then(|it| it.parse().ok()),
            errno: self.errno(),
            created: op == "open"
                && self.errno() == Some(0)
                && kind(file).as_deref() == Some("CREATE"),
            flags,
            mode: mode.and_then(|index| self.arg(index + usize::from(is_at))),
            detail: with("UNKNOWN").filter(|_| op == "symlink").and_then(name_of),
            syscall: name.to_owned(),
        })))
    }

    fn plain(&self) -> Option<What> {
        let (args, detail) = (
            (0..4).map_while(|index| self.arg(index)).collect(),
            self.paths.first().and_then(|it| name_of(it)),
        );
        Some(What::Syscall { name: self.name.clone()?, args, result: self.result, detail })
    }
}

fn name_of(path: &Record) -> Option<String> {
    path.text("name", &["inode", "nametype", "objtype"])
}

fn peer(record: &Record) -> Option<Connection> {
    let of_path = |path| Connection {
        protocol: Some("unix".to_owned()),
        socket_path: Some(path),
        ..Connection::default()
    };
    let of_ip = |ip: IpAddr, port: u16| Connection {
        remote: Some((ip, Some(port.into()))),
        ..Connection::default()
    };
    if record.is_interpreted {
        // It calls the peer `laddr`.
        return match record.body.split_once(" path=") {
            Some((_, path)) => Some(of_path(path.trim_end_matches(" }").to_owned())),
            None => Some(of_ip(
                record.word("laddr")?.parse().ok()?,
                record.word("lport")?.parse().ok()?,
            )),
        };
    }
    match &record.decode(record.word("saddr")?)[..] {
        &[2, 0, high, low, a, b, c, d, ..] => {
            Some(of_ip([a, b, c, d].into(), u16::from_be_bytes([high, low])))
        }
        &[10, 0, high, low, _, _, _, _, ref rest @ ..] => {
            Some(of_ip((*rest.first_chunk::<16>()?).into(), u16::from_be_bytes([high, low])))
        }
        [1, 0, name @ ..] => {
            let (mark, name) = name.strip_prefix(&[0]).map_or(("", name), |rest| ("@", rest));
            Some(of_path(format!(
                "{mark}{}",
                text::from_bytes(name.split(|&byte| byte == 0).next()?)
            )))
        }
        _ => None,
    }
}
