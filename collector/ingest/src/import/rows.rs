//! One machine's events, as a session's rows.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use porthole_schema::tables::{self, FileOperation, Gap, Lifecycle, LogEntry, Syscall, Traffic};
use porthole_schema::{Origin, Rows, SessionId, Witness, text};

use super::event::{Actor, Address, Connection, Event, Exec, File, What};

const ROWS_AT_ONCE: i64 = 16_384;
const CMDLINE_LIMIT: usize = 32 << 10;
/// Rows repeat their parent's command line, so they can be far larger than the log.
const BYTES_AT_ONCE: usize = 64 << 20;

pub struct HostLog {
    pub host: Option<Arc<str>>,
    pub first_ts: i64,
    pub last_ts: i64,
    /// Whether it has no `lost` gap.
    pub is_complete: bool,
    events: std::vec::IntoIter<Event>,
    /// By `pid`.
    processes: HashMap<i64, Process>,
    serials: u64,
    flows: u64,
}

#[derive(Clone, Default)]
struct Process {
    id: Option<String>,
    token: Option<String>,
    exe: Option<Arc<str>>,
    cmdline: Option<Arc<str>>,
    /// Whether it has been in an event of its own, and not only named as a parent.
    has_started: bool,
    parent_pid: Option<i64>,
    parent_id: Option<String>,
    parent_exe: Option<Arc<str>>,
    parent_cmdline: Option<Arc<str>>,
}

impl HostLog {
    /// There is at least one event.
    pub(super) fn new(host: Option<Arc<str>>, events: Vec<Event>) -> Self {
        let (first_ts, last_ts) = (events[0].ts, events[events.len() - 1].ts);
        let is_complete =
            !events.iter().any(|event| matches!(event.what, What::Gap { kind: "lost", .. }));
        Self {
            host,
            first_ts,
            last_ts,
            is_complete,
            events: events.into_iter(),
            processes: HashMap::new(),
            serials: 0,
            flows: 0,
        }
    }

    pub fn events_left(&self) -> u64 {
        self.events.len() as u64
    }

    /// The next rows, until there are none.
    pub fn next_rows(&mut self, session: &SessionId) -> Option<Rows> {
        let (mut rows, mut bytes) = (Rows::default(), 0);
        while rows.count() < ROWS_AT_ONCE
            && bytes < BYTES_AT_ONCE
            && let Some(event) = self.events.next()
        {
            let process = self.process(session, &event, &mut rows);
            bytes += [&process.exe, &process.parent_exe, &process.parent_cmdline]
                .into_iter()
                .flatten()
                .map(|it| it.len())
                .sum::<usize>();
            bytes += self.add(session, &event, &process, &mut rows);
        }
        (rows.count() > 0).then_some(rows)
    }

    fn new_process(&mut self, session: &SessionId) -> Process {
        self.serials += 1;
        Process { id: Some(session.process(self.serials)), ..Process::default() }
    }

    /// The event's process, as it was before the event. One that is new gets its row.
    fn process(
        &mut self,
        session: &SessionId,
        Event { actor, what, ts, .. }: &Event,
        rows: &mut Rows,
    ) -> Process {
        let exec = if let What::Exec(exec) = what { Some(exec) } else { None };
        let is_same = |known: &Process| match (&known.token, &actor.token) {
            _ if exec.is_some_and(|exec| exec.forked) => !known.has_started,
            (Some(old), Some(new)) => old == new || exec.is_some(),
            // An orphan's parent becomes 1. Any other change means that the number was used again.
            _ => known
                .parent_pid
                .zip(actor.parent_pid)
                .is_none_or(|(old, new)| old == new || new == 1),
        };
        let known = actor.pid.and_then(|pid| self.processes.remove(&pid)).filter(is_same);
        let mut process = match known {
            Some(known) => known,
            None if actor.pid.is_some() || exec.is_some() => self.new_process(session),
            None => Process::default(),
        };
        if !process.has_started {
            self.adopt(session, &mut process, actor);
            // Until it has run a program of its own, a process has its parent's.
            let exe =
                if exec.is_some() { process.parent_exe.as_deref() } else { actor.exe.as_deref() };
            if process.id.is_some() {
                let start = Lifecycle {
                    event: "process_start",
                    parent_id: process.parent_id.as_deref(),
                    ..Lifecycle::default()
                };
                rows.push(Origin { exe, ..origin(*ts, &process, actor) }, start);
            }
        }
        process.token = actor.token.clone().or(process.token);
        process.exe = actor.exe.as_deref().map(Arc::from).or(process.exe);
        if let Some(exec) = exec.filter(|exec| exec.errno == 0) {
            process.cmdline =
                Some(text::shorten(&exec.argv.join(" "), CMDLINE_LIMIT).as_ref().into());
        }
        if let Some(pid) = actor.pid.filter(|_| !matches!(what, What::Exit { .. })) {
            self.processes.insert(pid, process.clone());
        }
        process
    }

    fn adopt(&mut self, session: &SessionId, process: &mut Process, actor: &Actor) {
        let parent_pid = actor.parent_pid.filter(|&parent| parent > 0 && Some(parent) != actor.pid);
        if let Some(pid) = parent_pid.filter(|pid| !self.processes.contains_key(pid)) {
            let parent = self.new_process(session);
            self.processes.insert(pid, parent);
        }
        let mut parent = parent_pid.map(|pid| self.processes[&pid].clone()).unwrap_or_default();
        // A log can make a process its own ancestor.
        if parent.has_started && self.descends(&parent, process.id.as_deref()) {
            parent = Process::default();
        }
        let named = |text: &Option<String>| {
            text.as_deref().map(|it| Arc::from(text::shorten(it, CMDLINE_LIMIT).as_ref()))
        };
        (process.has_started, process.parent_pid, process.parent_id) =
            (true, parent_pid, parent.id);
        process.parent_exe = named(&actor.parent_exe).or(parent.exe);
        process.parent_cmdline = named(&actor.parent_cmdline).or(parent.cmdline);
    }

    /// A line of ancestors that is too long to follow counts as leading there.
    fn descends(&self, process: &Process, from: Option<&str>) -> bool {
        let line = std::iter::successors(Some(process), |it| {
            self.processes.get(&it.parent_pid?).filter(|parent| parent.id == it.parent_id)
        });
        line.enumerate().any(|(depth, it)| {
            depth == 256 || (it.parent_id.is_some() && it.parent_id.as_deref() == from)
        })
    }

    /// Gives about how many bytes of text it added.
    fn add(
        &mut self,
        session: &SessionId,
        event: &Event,
        process: &Process,
        rows: &mut Rows,
    ) -> usize {
        let origin = origin(event.ts, process, &event.actor);
        match &event.what {
            What::Exec(exec) => return add_exec(exec, origin, process, rows),
            What::File(file) => add_file(file, origin, process, rows),
            What::Connection(connection) => {
                self.flows += 1;
                add_connection(
                    connection,
                    &flow_id(session, connection, self.flows),
                    origin,
                    process,
                    rows,
                );
            }
            &What::Exit { code, signal } => {
                let parent_id = process.parent_id.as_deref();
                rows.push(
                    origin,
                    Lifecycle {
                        event: "process_end",
                        parent_id,
                        exit_code: code,
                        signal,
                        ..Lifecycle::default()
                    },
                );
            }
            &What::Closed { ref flow, bytes_out, bytes_in } => {
                rows.push(
                    origin,
                    Traffic {
                        flow_id: &flow_id(session, flow, 0),
                        bytes_out,
                        bytes_in,
                        closed: true,
                    },
                );
            }
            What::Syscall { name, args, result, detail } => {
                let errno = result.filter(|result| (-4095..0).contains(result)).map_or(0, i64::abs);
                let parent_id = process.parent_id.as_deref();
                rows.push(
                    origin,
                    Syscall {
                        name,
                        args,
                        ret: *result,
                        errno,
                        detail: detail.as_deref(),
                        compat: false,
                        parent_id,
                    },
                );
            }
            What::Entry { kind, text } => rows.push(origin, LogEntry { kind, text }),
            &What::Gap { kind, source, ref reason, lost } => {
                rows.push(origin, Gap { kind, reason, source, lost, ..Gap::default() })
            }
        }
        0
    }
}

fn origin<'a>(ts: i64, process: &'a Process, actor: &Actor) -> Origin<'a> {
    Origin {
        ts,
        witness: Witness::Import,
        process_id: process.id.as_deref(),
        pid: actor.pid,
        exe: process.exe.as_deref(),
    }
}

fn add_exec(exec: &Exec, origin: Origin, process: &Process, rows: &mut Rows) -> usize {
    let (cmdline, [uid, euid, gid, egid]) = (exec.argv.join(" "), exec.ids);
    let exe = if exec.errno == 0 { origin.exe } else { exec.failed_on.as_deref() };
    let row = tables::Exec {
        argv: &Vec::from_iter(exec.argv.iter().map(Cow::from)),
        cmdline: &cmdline,
        requested_path: exec.requested.as_deref(),
        path_source: if exe.is_some() { "log" } else { "unreadable" },
        cwd: exec.cwd.as_deref(),
        uid,
        euid,
        gid,
        egid,
        parent_id: process.parent_id.as_deref(),
        parent_exe: process.parent_exe.as_deref(),
        parent_cmdline: process.parent_cmdline.as_deref(),
        errno: exec.errno,
        fileless: exec.fileless,
        truncated: exec.doubt.is_some(),
        ..tables::Exec::default()
    };
    rows.push(Origin { exe, ..origin }, row);
    if let Some(reason) = exec.doubt {
        rows.push(origin, Gap { kind: "cut", reason, source: "execs", ..Gap::default() });
    }
    cmdline.len()
}

fn add_file(file: &File, origin: Origin, process: &Process, rows: &mut Rows) {
    let row = FileOperation {
        op: file.op,
        path: file.path.as_deref(),
        new_path: file.new_path.as_deref(),
        requested_path: file.requested.as_deref(),
        path_source: match &file.path {
            None => "unreadable",
            Some(_) if file.from_kernel => "log",
            Some(_) => "joined",
        },
        access: file.access,
        inode: file.inode,
        errno: file.errno,
        created: file.created,
        flags: file.flags,
        mode: file.mode,
        detail: file.detail.as_deref(),
        syscall: &file.syscall,
        truncated: [&file.path, &file.new_path]
            .into_iter()
            .flatten()
            .any(|path| path.starts_with('…')),
        parent_id: process.parent_id.as_deref(),
        parent_exe: process.parent_exe.as_deref(),
        ..FileOperation::default()
    };
    rows.push(origin, row);
}

/// By both of its ends, where the log has them, so that its close finds it.
fn flow_id(session: &SessionId, connection: &Connection, number: u64) -> String {
    let mut hasher = DefaultHasher::new();
    (connection.local, connection.remote, connection.local.is_none().then_some(number))
        .hash(&mut hasher);
    session.flow(hasher.finish())
}

fn add_connection(
    connection: &Connection,
    flow_id: &str,
    origin: Origin,
    process: &Process,
    rows: &mut Rows,
) {
    let Connection { op, local, remote, errno, .. } = *connection;
    let ip = |address: Option<Address>| address.map(|(ip, _)| ip.to_canonical().to_string());
    let (local_ip, remote_ip) = (ip(local), ip(remote));
    let row = tables::Connection {
        flow_id,
        op,
        direction: if matches!(op, "accept" | "receive") { "in" } else { "out" },
        protocol: connection.protocol.as_deref().unwrap_or("unknown"),
        local_ip: local_ip.as_deref(),
        local_port: local.and_then(|(_, port)| port),
        remote_ip: remote_ip.as_deref(),
        remote_port: remote.and_then(|(_, port)| port),
        socket_path: connection.socket_path.as_deref(),
        domain: None,
        errno,
        verdict: if connection.denied || matches!(errno, Some(1 | 13)) {
            "denied"
        } else {
            "allowed"
        },
        parent_id: process.parent_id.as_deref(),
        parent_exe: process.parent_exe.as_deref(),
        ..tables::Connection::default()
    };
    rows.push(origin, row);
}
