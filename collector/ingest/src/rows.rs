//! The row, or rows, of each kind of event.

use std::borrow::Cow;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use porthole_abi::wire::{
    self, Bytes, Ecosystem, Event, GapKind, PathSource, PauseCause, Protocol, SocketOp, Standard,
    What,
};
use porthole_abi::{ARGV_LIMIT, slot};
use porthole_schema::tables::{
    Connection, Exec, FileOperation, Gap, Lifecycle, Package, Syscall, SyscallCount, Traffic,
};
use porthole_schema::{Origin, Rows, Witness, text};

use crate::causes::Link;
use crate::content::Actor;
use crate::processes::Process;
use crate::{Error, Ingest};

/// Above the longest path that a probe can give: a walked folder, a name, and links followed.
const TEXT_LIMIT: usize = 256 << 10;
/// What a row takes besides its texts.
pub const ROW_BYTES: usize = 256;
const EPERM: u32 = 1;
const EACCES: u32 = 13;
const EBUSY: u32 = 16;
const EROFS: u32 = 30;

/// Makes an event's bytes into text, and adds up how much that is.
#[derive(Default)]
struct Texts {
    bytes: usize,
}

impl Texts {
    fn of<'a>(&mut self, bytes: Option<Bytes<'a>>) -> Result<Option<Cow<'a, str>>, Error> {
        let Some(Bytes(bytes)) = bytes else { return Ok(None) };
        if bytes.len() > TEXT_LIMIT {
            return Err(Error::Impossible("a path"));
        }
        let text = text::from_bytes(bytes);
        self.bytes += text.len();
        Ok(Some(text))
    }
}

impl Process {
    pub fn exe(&self) -> Option<&str> {
        self.program.as_ref()?.exe.as_deref()
    }

    fn parent_exe(&self) -> Option<&str> {
        self.parent_program.as_ref()?.exe.as_deref()
    }
}

impl Ingest {
    /// Adds an event's rows, and gives about how many bytes they take.
    pub fn add(&mut self, mut event: Event, rows: &mut Rows) -> Result<usize, Error> {
        let renumbered =
            |serial: u64| if serial == 0 { 0 } else { serial.wrapping_add(self.first_serial) };
        event.process = renumbered(event.process);
        if let What::Started { parent, .. } | What::Running { parent, .. } = &mut event.what {
            *parent = renumbered(*parent);
            self.processes.start(event.process, *parent)?;
        }
        let event = &event;
        if let What::Running { exe, argv, .. } = event.what {
            let exe = Texts::default().of(exe)?;
            self.processes.exec(event.process, exe.as_deref(), &words(argv)?.join(" "))?;
        }
        let (process, ts) = (self.processes.get(event.process), self.clock.on_host(event.ts));
        let mut actor = Actor {
            ts,
            witness: Witness::Guest,
            process: (event.process != 0).then(|| (process.clone(), event.pid)),
        };
        let mut bytes = 0;
        // The others are stamped with the time of the sensor's tick, and may overtake these.
        if matches!(
            event.what,
            What::Exec(_)
                | What::File(_)
                | What::Content { .. }
                | What::Syscall { .. }
                | What::Started { .. }
                | What::Ended { .. }
        ) {
            self.whole_until = ts;
            bytes += self.content.catch_up(ts, rows);
        }
        bytes += self.add_own(event, actor.origin(), &process, rows)?;
        if let (What::Exec(_), Some((process, _))) = (&event.what, &mut actor.process) {
            *process = self.processes.get(event.process);
        }
        Ok(bytes + self.add_content(event, &actor, rows)?)
    }

    fn add_own(
        &mut self,
        event: &Event,
        origin: Origin,
        process: &Process,
        rows: &mut Rows,
    ) -> Result<usize, Error> {
        let parent_id = process.parent_id.as_deref();
        let mut texts = Texts::default();
        match event.what {
            What::Content { .. } | What::Encrypted { .. } => return Ok(0),
            What::FileRead { path, .. } => drop(texts.of(Some(path))?),
            What::Package { ecosystem, name, version, path, is_installed } => {
                let ecosystem = match ecosystem {
                    Ecosystem::Npm => "npm",
                    Ecosystem::Python => "python",
                    Ecosystem::Cargo => "cargo",
                };
                let (path, action) = (
                    texts.of(Some(path))?.unwrap_or_default(),
                    if is_installed { "installed" } else { "loaded" },
                );
                texts.bytes += name.len() + version.len();
                rows.push(origin, Package { ecosystem, name, version, path: &path, action });
            }
            What::Started { inner_pid, parent } => {
                let (inner_pid, link) =
                    (Some(inner_pid.into()), self.content.causes().forked(event.process, parent));
                rows.push(
                    origin,
                    Lifecycle {
                        event: "process_start",
                        parent_id,
                        inner_pid,
                        call_id: link.as_ref().map(|it| &*it.call_id),
                        call_link: link.as_ref().map(|it| it.how),
                        ..Lifecycle::default()
                    },
                );
            }
            What::Running { inner_pid, argv, .. } => {
                let argv = words(argv)?;
                let command = argv.join(" ");
                texts.bytes += 2 * command.len() + 4 * argv.len();
                let start = Lifecycle {
                    event: "process_start",
                    parent_id,
                    inner_pid: Some(inner_pid.into()),
                    reason: Some("already running"),
                    command: Some(&*command).filter(|it| !it.is_empty()),
                    argv: &argv,
                    ..Lifecycle::default()
                };
                rows.push(origin, start);
            }
            What::Container(ref container) => self.container(container, origin, rows)?,
            What::Ended { status } => {
                let status = ExitStatus::from_raw(status);
                let (exit_code, signal) =
                    (status.code().map(i64::from), status.signal().map(i64::from));
                rows.push(
                    origin,
                    Lifecycle {
                        event: "process_end",
                        parent_id,
                        exit_code,
                        signal,
                        ..Lifecycle::default()
                    },
                );
                self.processes.end(event.process);
            }
            What::Paused { until, cause } => {
                let pause = Lifecycle {
                    event: "pause",
                    duration_ns: until.saturating_sub(event.ts).try_into().ok(),
                    until: Some(self.clock.on_host(until)),
                    reason: Some(match cause {
                        PauseCause::FullDisk => "the store's disk was full",
                        PauseCause::FullRing => "events came faster than they could be recorded",
                        PauseCause::NewLibrary => "a TLS library was getting its probes",
                    }),
                    ..Lifecycle::default()
                };
                rows.push(origin, pause);
            }
            What::Exec(ref exec) => {
                self.exec(event.process, exec, origin, process, &mut texts, rows)?
            }
            What::File(ref file) => {
                let link = self.content.causes().of_deed(event.process, file.path.map(|it| it.0));
                file_operation(file, &self.bounds, origin, process, link, &mut texts, rows)?
            }
            What::Connection(ref connection) => {
                self.connection(connection, origin, process, &mut texts, rows)?
            }
            What::Traffic { flow, bytes_out, bytes_in, closed } => {
                let (bytes_out, bytes_in) = (count(bytes_out)?, count(bytes_in)?);
                rows.push(
                    origin,
                    Traffic { flow_id: &self.flow_id(flow), bytes_out, bytes_in, closed },
                );
            }
            What::Syscall { slot, ref args, result, compat, detail } => {
                let errno = result.filter(|result| (-4095..0).contains(result)).map_or(0, i64::abs);
                let is_denied = errno == i64::from(EPERM) && self.bounds.syscalls.contains(&slot);
                let detail = if is_denied {
                    Some("denied by seccomp, as the policy says".into())
                } else {
                    texts.of(detail)?
                };
                rows.push(
                    origin,
                    Syscall {
                        name: slot::name(slot),
                        args,
                        ret: result,
                        errno,
                        detail: detail.as_deref(),
                        compat,
                        parent_id,
                    },
                );
            }
            What::Counted { slot, count } => {
                rows.push(origin, SyscallCount { name: slot::name(slot), count: count.into() })
            }
            What::Gap { kind, source, reason, lost, until } => {
                let kind = match kind {
                    GapKind::Lost => "lost",
                    GapKind::Cut => "cut",
                    GapKind::Unwatched => "unwatched",
                };
                let (lost, until) =
                    (lost.map(count).transpose()?, until.map(|until| self.clock.on_host(until)));
                texts.bytes += source.len() + reason.len();
                rows.push(origin, Gap { kind, reason, source, lost, until, flow_id: None });
            }
        }
        let names = [process.exe(), process.parent_exe()].map(|exe| exe.map_or(0, str::len));
        Ok(ROW_BYTES + texts.bytes + names[0] + names[1])
    }

    fn exec(
        &mut self,
        serial: u64,
        exec: &wire::Exec,
        origin: Origin,
        process: &Process,
        texts: &mut Texts,
        rows: &mut Rows,
    ) -> Result<(), Error> {
        let (Bytes(bytes), argv) = (exec.argv, words(exec.argv)?);
        let cmdline = argv.join(" ");
        let parent_cmdline =
            process.parent_program.as_ref().map(|program| program.cmdline.as_str());
        texts.bytes += 2 * cmdline.len() + 4 * argv.len() + parent_cmdline.map_or(0, str::len);
        let exe = texts.of(exec.exe)?;
        let link = match exec.errno {
            0 => self.content.causes().executed(serial, &argv),
            _ => self.content.causes().of_deed(serial, None),
        };
        let argv_cut = exec.argv_bytes != Some(bytes.len() as u64);
        rows.push(
            Origin { exe: exe.as_deref(), ..origin },
            Exec {
                argv: &argv,
                cmdline: &cmdline,
                requested_path: texts.of(exec.requested)?.as_deref(),
                path_source: path_source(exec.source),
                script: texts.of(exec.script)?.as_deref(),
                cwd: texts.of(Some(exec.cwd))?.as_deref(),
                uid: Some(exec.uid.into()),
                euid: Some(exec.euid.into()),
                gid: Some(exec.gid.into()),
                egid: Some(exec.egid.into()),
                parent_id: process.parent_id.as_deref(),
                parent_exe: process.parent_exe(),
                parent_cmdline,
                errno: exec.errno.into(),
                sha256: exec.sha256.map(|hash| data_encoding::HEXLOWER.encode(&hash)).as_deref(),
                inode: exec.inode,
                stdin_kind: stream_kind(exec.stdin),
                stdout_kind: stream_kind(exec.stdout),
                stdin_inode: stream_inode(exec.stdin),
                stdout_inode: stream_inode(exec.stdout),
                fileless: exec.fileless,
                truncated: argv_cut || exec.path_cut,
                argv_bytes: exec.argv_bytes.map(count).transpose()?,
                call_id: link.as_ref().map(|it| &*it.call_id),
                call_link: link.as_ref().map(|it| it.how),
            },
        );
        if argv_cut {
            let reason = match bytes.len() {
                ARGV_LIMIT => "an exec's arguments are past 1 MiB",
                _ => "some of an exec's arguments could not be read",
            };
            rows.push(origin, cut("execs", reason));
        } else if exec.path_cut {
            rows.push(origin, cut("execs", PATH_CUT));
        }
        if exec.errno == 0 {
            self.processes.exec(serial, exe.as_deref(), &cmdline)?;
        }
        Ok(())
    }

    fn connection(
        &mut self,
        connection: &wire::Connection,
        origin: Origin,
        process: &Process,
        texts: &mut Texts,
        rows: &mut Rows,
    ) -> Result<(), Error> {
        let wire::Connection { local, remote, errno, .. } = *connection;
        let of_host = self.pairing().and_then(|mut pairing| pairing.guest_reports(connection));
        let link = self.content.causes().of_deed(process.serial, None);
        let is_denied = matches!(errno, EPERM | EACCES)
            || of_host.as_ref().is_some_and(|it| it.ruling.is_denied);
        rows.push(
            origin,
            Connection {
                flow_id: &self.flow_id(connection.flow),
                op: socket_op(connection.op),
                direction: if connection.outgoing { "out" } else { "in" },
                protocol: protocol(connection.protocol),
                local_ip: local.ip.map(|ip| ip.to_string()).as_deref(),
                local_port: local.port.map(i64::from),
                remote_ip: remote.ip.map(|ip| ip.to_string()).as_deref(),
                remote_port: remote.port.map(i64::from),
                socket_path: texts.of(connection.socket_path)?.as_deref(),
                domain: of_host.as_ref().and_then(|it| it.domain.as_deref()),
                reason: None,
                errno: Some(errno.into()),
                verdict: if is_denied { "denied" } else { "allowed" },
                call_id: link.as_ref().map(|it| &*it.call_id),
                call_link: link.as_ref().map(|it| it.how),
                call_claim: link.as_ref().and_then(|it| it.claim),
                parent_id: process.parent_id.as_deref(),
                parent_exe: process.parent_exe(),
            },
        );
        Ok(())
    }
}

fn words(Bytes(argv): Bytes<'_>) -> Result<Vec<Cow<'_, str>>, Error> {
    if argv.len() > ARGV_LIMIT {
        return Err(Error::Impossible("arguments"));
    }
    let words = argv.split_inclusive(|&byte| byte == 0);
    Ok(words.map(|word| text::from_bytes(word.strip_suffix(&[0]).unwrap_or(word))).collect())
}

fn file_operation(
    file: &wire::File,
    bounds: &wire::Bounds,
    origin: Origin,
    process: &Process,
    link: Option<Link>,
    texts: &mut Texts,
    rows: &mut Rows,
) -> Result<(), Error> {
    rows.push(
        origin,
        FileOperation {
            op: file.op.name(),
            path: texts.of(file.path)?.as_deref(),
            new_path: texts.of(file.new_path)?.as_deref(),
            requested_path: texts.of(file.requested)?.as_deref(),
            path_source: path_source(file.source),
            access: match (file.reads, file.writes) {
                (true, true) => Some("rw"),
                (true, false) => Some("r"),
                (false, true) => Some("w"),
                (false, false) => None,
            },
            inode: file.inode,
            errno: file.errno.map(i64::from),
            created: file.created,
            flags: file.flags.map(i64::from),
            mode: file.mode.map(i64::from),
            detail: texts
                .of(file.detail)?
                .as_deref()
                .or(is_denied(file, bounds).then_some("denied by the policy")),
            syscall: file.slot.map_or("io_uring", slot::name),
            truncated: file.cut,
            call_id: link.as_ref().map(|it| &*it.call_id),
            call_link: link.as_ref().map(|it| it.how),
            call_claim: link.as_ref().and_then(|it| it.claim),
            parent_id: process.parent_id.as_deref(),
            parent_exe: process.parent_exe(),
        },
    );
    if file.cut {
        rows.push(origin, cut("files", PATH_CUT));
    }
    Ok(())
}

fn is_denied(file: &wire::File, bounds: &wire::Bounds) -> bool {
    let is_under = |denied: &String| {
        let rests = [file.path, file.new_path]
            .into_iter()
            .flatten()
            .filter_map(|it| it.0.strip_prefix(denied.as_bytes()));
        rests.into_iter().any(|rest| matches!(rest, [] | [b'/', ..]))
    };
    match file.errno {
        Some(EACCES) => bounds.hidden.iter().any(is_under),
        Some(EROFS) => bounds.read_only.iter().any(is_under),
        Some(EBUSY) => bounds.hidden.iter().chain(&bounds.read_only).any(is_under),
        _ => false,
    }
}

const PATH_CUT: &str = "a path is too long to keep whole";

fn cut(source: &'static str, reason: &'static str) -> Gap<'static> {
    Gap { kind: "cut", reason, source, ..Gap::default() }
}

fn count(number: u64) -> Result<i64, Error> {
    number.try_into().map_err(|_| Error::Impossible("a count"))
}

fn path_source(source: PathSource) -> &'static str {
    match source {
        PathSource::Kernel => "kernel",
        PathSource::Lookup => "lookup",
        PathSource::Joined => "joined",
        PathSource::Unreadable => "unreadable",
    }
}

fn stream_inode(stream: Standard) -> Option<u64> {
    if let Standard::Pipe(inode) | Standard::File(inode) = stream {
        Some(inode).filter(|&it| it != 0)
    } else {
        None
    }
}

fn stream_kind(kind: Standard) -> Option<&'static str> {
    Some(match kind {
        Standard::Unknown => return None,
        Standard::Closed => "closed",
        Standard::Tty => "tty",
        Standard::Pipe(_) => "pipe",
        Standard::Socket => "socket",
        Standard::Unix => "unix",
        Standard::File(_) => "file",
        Standard::Null => "null",
        Standard::Device => "device",
    })
}

pub fn socket_op(op: SocketOp) -> &'static str {
    match op {
        SocketOp::Connect => "connect",
        SocketOp::Accept => "accept",
        SocketOp::Send => "send",
        SocketOp::Receive => "receive",
    }
}

pub fn protocol(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Tcp => "tcp",
        Protocol::Udp => "udp",
        Protocol::Unix => "unix",
        Protocol::Icmp => "icmp",
        Protocol::Sctp => "sctp",
        Protocol::Raw => "raw",
        Protocol::Packet => "packet",
        Protocol::Vsock => "vsock",
        Protocol::Other => "other",
    }
}
