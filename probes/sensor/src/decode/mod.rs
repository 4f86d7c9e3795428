//! Turns the probes' records into the wire's events.

mod addresses;
mod batch;
mod container;
mod content;
mod execs;
mod files;
mod flows;
mod hashes;
mod packages;
mod paths;
mod reads;
mod record;
mod reopen;
mod strangers;
mod tls;
mod uring;

use std::collections::BTreeMap;

use porthole_abi::kernel::{Argv, Call, Content, Exit, Fork, Header, NO_RESULT, kind, stream, tag};
use porthole_abi::slot;
use porthole_abi::wire::{Bytes, Capture, GapKind, What};

use crate::freezer::Freezer;
use crate::load::{Probes, Scope};
pub use batch::Batch;
use record::{Fields, take};
pub use strangers::push_running;

/// What is kept about a process between its records.
#[derive(Default)]
struct Watched {
    pid: u32,
    /// Its key in the kernel's table.
    tgid: u32,
    /// By thread, like `hints`.
    argvs: BTreeMap<u32, Vec<u8>>,
    hints: BTreeMap<u32, files::Hint>,
    requests: uring::InFlight,
    traffic: flows::Traffic,
    /// The counts that have been reported, by slot.
    counted: BTreeMap<u32, u32>,
    has_unseen_requests: bool,
    root: reopen::Root,
    role: container::Role,
    draft: Option<container::Draft>,
    /// In its pid namespace.
    is_first: bool,
}

pub struct Decoder<'a> {
    probes: &'a Probes,
    /// By serial number.
    processes: BTreeMap<u64, Watched>,
    hashes: hashes::Hashes<'a>,
    flows: flows::Flows,
    content: content::Content<'a>,
    linkless: paths::Linkless,
    /// The count of dropped records, as of the last one.
    drops: u32,
    /// Where something else starts the workload.
    roots: Option<strangers::Roots>,
    starts: Option<container::Starts>,
    /// The time of the last record.
    pub reached: u64,
    pub batch: Batch,
}

impl<'a> Decoder<'a> {
    pub fn new(probes: &'a Probes, capture: &Capture, freezer: &'a Freezer) -> Self {
        let hashes = hashes::Hashes::new(&probes.writes);
        let mut decoder = Self {
            probes,
            roots: matches!(probes.scope, Scope::Cgroup(_) | Scope::Machine)
                .then(strangers::Roots::new),
            starts: matches!(probes.scope, Scope::Cgroup(_)).then(container::Starts::new),
            reached: crate::monotonic_ns(),
            processes: BTreeMap::new(),
            hashes,
            flows: flows::Flows::new(),
            content: content::Content::new(probes, capture, freezer),
            linkless: paths::Linkless::default(),
            drops: 0,
            batch: Batch::default(),
        };
        decoder.list_residents(capture.environments);
        decoder
    }

    pub fn retune(&mut self, capture: &Capture) {
        self.content.retune(self.probes, capture);
    }

    pub fn decode(&mut self, record: &[u8]) {
        self.try_decode(record).expect("the probes and the sensor are built from one ABI");
    }

    fn try_decode(&mut self, mut rest: &[u8]) -> Option<()> {
        let header: &Header = &take(&mut rest)?;
        let after_drop = std::mem::replace(&mut self.drops, header.drops) != header.drops;
        if after_drop || matches!(header.kind, kind::URING_SUBMITTED | kind::URING_DONE) {
            self.linkless.forget();
        }
        self.reached = header.ts;
        let inherited = match header.kind {
            kind::FOUND => {
                self.found(header, &take(&mut rest)?, Fields::parse(rest));
                return Some(());
            }
            kind::FORK => {
                let Fork { parent, inner_pid, .. } = take(&mut { rest })?;
                self.processes
                    .get(&parent)
                    .map(|it| (it.root.clone(), it.role.of_child(inner_pid), it.draft.clone()))
            }
            _ => None,
        };
        let batch = &mut self.batch;
        // A socket outlives its process, which must not be remembered again.
        let mut ended = Watched::default();
        let process = match header.kind {
            kind::SOCKET => self.processes.get_mut(&header.process).unwrap_or(&mut ended),
            _ => self.processes.entry(header.process).or_default(),
        };
        process.pid = header.pid;
        if let Some(roots) = &mut self.roots {
            if header.kind == kind::EXEC {
                roots.update(header.pid, &mut process.root);
            }
            reopen::look_within(&process.root);
        }
        match header.kind {
            kind::FILE if process.role.is_runtime() => {
                container::note_call(&take(&mut rest)?, Fields::parse(rest), process);
            }
            kind::CONTENT
                if process.role.is_runtime()
                    && take::<Content>(&mut { rest })?.stream != stream::ENVIRONMENT => {}
            kind::SYSCALL | kind::RESOLVED | kind::SOCKET if process.role.is_runtime() => {}
            kind::FORK => {
                let Fork { parent, tgid, inner_pid } = take(&mut rest)?;
                (process.tgid, process.is_first) = (tgid, inner_pid == 1);
                (process.root, process.role, process.draft) = inherited.unwrap_or_default();
                batch.push(header, What::Started { parent, inner_pid });
            }
            kind::EXIT => {
                let Exit { status } = take(&mut rest)?;
                process.requests.give_up(u64::MAX, batch);
                process.traffic.report(header, batch);
                for (slot, count) in slot::totals(take(&mut rest)?) {
                    report_count(header, slot, count, process.counted.get(&slot).copied(), batch);
                }
                batch.push(header, What::Ended { status: status as i32 });
                self.processes.remove(&header.process);
            }
            kind::ARGV => {
                let Argv { offset } = take(&mut rest)?;
                execs::add_piece(process.argvs.entry(header.thread).or_default(), offset, rest);
            }
            kind::EXEC => {
                // An exec opens files too, which are not rows.
                process.hints.remove(&header.thread);
                let argv = process.argvs.remove(&header.thread).unwrap_or_default();
                let (exec, fields) = (take(&mut rest)?, Fields::parse(rest));
                if let Some(starts) = &mut self.starts
                    && !starts.is_workloads_exec(header, &exec, &argv, process, batch)
                {
                    return Some(());
                }
                let inode = fields.get(tag::TARGET).map(|it| it.head.inode);
                // Before the hash, which takes long.
                self.content
                    .libraries
                    .iter_mut()
                    .for_each(|it| it.run(header, &exec, inode, batch));
                execs::report(header, &exec, fields, &argv, &mut self.hashes, batch);
            }
            kind::SYSCALL => batch.push(header, syscall(&take(&mut rest)?, Fields::parse(rest))),
            kind::RESOLVED => {
                let hint = files::Hint {
                    resolved: take(&mut rest)?,
                    drops: header.drops,
                    fields: rest.to_vec(),
                };
                process.hints.insert(header.thread, hint);
            }
            kind::FILE => {
                let hint = process.hints.remove(&header.thread);
                let (call, fields) = (take(&mut rest)?, Fields::parse(rest));
                let touched =
                    files::syscall(header, &call, fields, hint, &mut self.linkless, batch);
                self.content.touched(header, touched, batch);
            }
            kind::SOCKET => {
                let (socket, fields) = (take(&mut rest)?, Fields::parse(rest));
                if let Some(flow) =
                    self.flows.observe(header, &socket, fields, &mut process.traffic, batch)
                {
                    self.content.socket_used(header, &socket, flow, batch);
                }
                ended.traffic.report(header, batch);
            }
            kind::CONTENT => {
                let content: Content = take(&mut rest)?;
                self.content.moved(header, &content, rest.get(..content.length as usize)?, batch);
            }
            kind::URING_SUBMITTED => {
                process.requests.submitted(header, take(&mut rest)?, rest, batch)
            }
            kind::URING_DONE => {
                let hint = process.hints.remove(&header.thread);
                let touched = process.requests.done(
                    header,
                    &take(&mut rest)?,
                    Fields::parse(rest),
                    hint,
                    batch,
                );
                self.content.touched(header, touched, batch);
            }
            kind::URING_UNSEEN if !std::mem::replace(&mut process.has_unseen_requests, true) => {
                let reason =
                    "the process uses io_uring socket requests whose results no probe can see";
                batch.push(header, unwatched("connections", reason));
            }
            kind::URING_UNSEEN => {}
            _ => return None,
        }
        Some(())
    }

    /// Reports what living processes have gathered. After the `last` tick nothing more is reported.
    pub fn tick(&mut self, now: u64, with_counts: bool, last: bool) {
        // Somebody outside the workload may have made a link.
        self.linkless.forget();
        let batch = &mut self.batch;
        self.content
            .packages
            .iter_mut()
            .for_each(|it| it.look_again(if last { u64::MAX } else { now }, true, batch));
        for (&serial, process) in &mut self.processes {
            let header = &Header {
                ts: now,
                process: serial,
                pid: process.pid,
                kind: 0,
                thread: 0,
                drops: 0,
            };
            process.traffic.report(header, batch);
            process.requests.give_up(if last { u64::MAX } else { now }, batch);
            let in_kernel = with_counts.then(|| self.probes.process(process.tgid)).flatten();
            let Some(in_kernel) = in_kernel.filter(|found| found.serial == serial) else {
                continue;
            };
            for (slot, count) in slot::totals(in_kernel.counts) {
                report_count(header, slot, count, process.counted.insert(slot, count), batch);
            }
        }
    }
}

fn report_count(header: &Header, slot: u32, total: u32, reported: Option<u32>, batch: &mut Batch) {
    let count = total.wrapping_sub(reported.unwrap_or(0));
    if count != 0 {
        batch.push(header, What::Counted { slot, count });
    }
}

fn syscall<'a>(call: &Call, fields: Fields<'a>) -> What<'a> {
    What::Syscall {
        slot: call.slot,
        args: call.args.map(|arg| arg as i64),
        result: Some(call.result).filter(|&result| result != NO_RESULT),
        compat: call.compat != 0,
        detail: fields.text(tag::TEXT).map(Bytes),
    }
}

fn unwatched<'a>(source: &'static str, reason: &'a str) -> What<'a> {
    What::Gap { kind: GapKind::Unwatched, source, reason, lost: None, until: None }
}

fn errno_of(result: i64) -> u32 {
    match result {
        // The kernel's own codes for a call that a signal interrupted.
        -516..=-512 => libc::EINTR as u32,
        -4095..0 => -result as u32,
        _ => 0,
    }
}
