//! Processes whose start was not seen, and the roots of those that have other mounts than the sensor.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::rc::{Rc, Weak};

use porthole_abi::kernel::{Found, Header, tag};
use porthole_abi::recent::Recent;
use porthole_abi::wire::{Bytes, Channel, Event, What};

use super::paths::Located;
use super::record::Fields;
use super::reopen::{self, Root};
use super::{Batch, Decoder, Watched, container};

const ENVIRONMENT_LIMIT: usize = 1 << 20;

pub struct Roots {
    own_namespace: Option<u64>,
    /// By mount namespace, and the device and inode of the root.
    open: Recent<(u64, u64, u64), Weak<OwnedFd>>,
}

pub fn namespace_of(process: &str) -> Option<u64> {
    Some(fs::metadata(format!("/proc/{process}/ns/mnt")).ok()?.ino())
}

impl Roots {
    pub fn new() -> Self {
        Self { own_namespace: namespace_of("self"), open: Recent::new(1024) }
    }

    /// One that has ended keeps the root that it had.
    pub fn update(&mut self, pid: u32, root: &mut Root) {
        let Some(namespace) = namespace_of(&pid.to_string()) else { return };
        if Some(namespace) == self.own_namespace {
            *root = None;
        } else if let Ok(folder) = File::open(format!("/proc/{pid}/root"))
            && let Ok(about) = folder.metadata()
        {
            let key = (namespace, about.dev(), about.ino());
            let shared = self
                .open
                .get(&key)
                .and_then(Weak::upgrade)
                .unwrap_or_else(|| Rc::new(folder.into()));
            self.open.insert(key, Rc::downgrade(&shared));
            *root = Some(shared);
        }
    }
}

/// Its variables come first, so that the secrets among them are known.
pub fn push_running(running: Event, has_environment: bool, batch: &mut Batch) {
    let read = || fs::read(format!("/proc/{}/environ", running.pid)).ok();
    if let Some(variables) = has_environment.then(read).flatten() {
        let (kept, rest) = variables.split_at(variables.len().min(ENVIRONMENT_LIMIT));
        let (channel, bytes, missing) = (Channel::Environment, Bytes(kept), rest.len() as u64);
        batch.add(Event {
            what: What::Content { channel, outgoing: false, bytes, missing },
            ..running
        });
    }
    batch.add(running);
}

impl Decoder<'_> {
    fn serial_of(&self, pid: u32) -> u64 {
        self.processes.iter().rfind(|(_, it)| it.pid == pid).map_or(0, |(serial, _)| *serial)
    }

    fn enter(&mut self, header: &Header) -> &mut Watched {
        let process = self.processes.entry(header.process).or_default();
        process.pid = header.pid;
        self.roots.iter_mut().for_each(|roots| roots.update(header.pid, &mut process.root));
        reopen::look_within(&process.root);
        process
    }

    pub(super) fn list_residents(&mut self, has_environments: bool) {
        let residents =
            std::mem::take(&mut *self.probes.residents.lock().expect("no holder panics"));
        let mut serials = std::collections::HashMap::new();
        // Before any record, each of which is of a process that is listed here or descends from one.
        let ts = self.probes.listed_at;
        for (process, resident) in (1..).zip(&residents) {
            let (pid, parent) =
                (resident.pid, serials.get(&resident.parent_pid).copied().unwrap_or(0));
            serials.insert(pid, process);
            let header = &Header { ts, process, pid, kind: 0, thread: 0, drops: 0 };
            self.enter(header).is_first = resident.inner_pid == 1;
            let (exe, argv) = (Some(Bytes(&resident.exe)), Bytes(&resident.argv));
            let what = What::Running { parent, inner_pid: resident.inner_pid, exe, argv };
            push_running(Event { ts, process, pid, what }, has_environments, &mut self.batch);
            if let (Some(starts), Some(watched), 0) =
                (&mut self.starts, self.processes.get_mut(&process), parent)
            {
                starts.note_resident(header, resident, watched, &mut self.batch);
            }
            self.content.libraries.iter_mut().for_each(|it| it.running(header, &mut self.batch));
        }
    }

    pub(super) fn found(&mut self, header: &Header, found: &Found, fields: Fields) {
        let parent =
            Some(self.serial_of(found.parent_pid)).filter(|&it| it < header.process).unwrap_or(0);
        let argv = fields.get(tag::TEXT).map(|it| it.bytes);
        let is_from_outside = self.starts.is_some() && found.is_listed == 0 && parent == 0;
        let process = self.enter(header);
        (process.tgid, process.is_first) = (found.tgid, found.inner_pid == 1);
        if is_from_outside {
            container::note_stranger(found, argv, process);
        }
        let exe = fields.get(tag::TARGET).map(Located::walked);
        let what = match (exe.as_ref(), found.inner_pid) {
            _ if found.is_listed != 0 => return,
            (Some(exe), inner_pid) => What::Running {
                parent,
                inner_pid,
                exe: exe.bytes(),
                argv: Bytes(argv.unwrap_or_default()),
            },
            (None, inner_pid) => What::Started { parent, inner_pid },
        };
        self.batch.push(header, what);
    }
}
