//! Watches the processes that run a guest, from the moment that it has booted.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use porthole_abi::wire::{
    Capture, Events, Followed, Following, FrameReader, FrameWriter, Overflow, Recording, ToHost,
    ToSensor,
};
use porthole_guest::{Plan, Progress, Sandbox};
use porthole_ingest::{Part, VmmWatch};
use porthole_schema::tables::Gap;
use porthole_schema::{Origin, Rows};
use procfs::process::Process;

use crate::helm::Standing;
use crate::journal::Journal;
use crate::sampler::exe_of;
use crate::supervision::JUDGE;

const PATIENCE: Duration = Duration::from_secs(60);

/// A sensor on this kernel, which sees only the processes that it is given.
pub struct Watcher {
    sensor: Sandbox,
    /// Where they are moved to. Somebody else's stay where they are.
    cgroup: Option<PathBuf>,
}

pub struct WatchedVmm {
    pub runtime: Option<String>,
    pub processes: Vec<(&'static str, u32)>,
    pub parts: HashMap<u32, Part>,
    /// Or why there is none. `None` where only samples are taken.
    pub watcher: Option<Result<Watcher, String>>,
    pub sample_every: Duration,
}

impl WatchedVmm {
    /// The file servers come first, in the order of their shares.
    pub fn own(
        plan: &Plan,
        runtime: &str,
        processes: Vec<(&'static str, u32)>,
        watcher: Result<Watcher, String>,
    ) -> Self {
        let mut shares = plan.sources();
        let part = |&(name, pid): &(&str, u32)| {
            let share =
                shares.next().and_then(|path| Some((path.into(), std::fs::File::open(path).ok()?)));
            (pid, Part { exe: exe_of(pid), share, may_dial: name == JUDGE, folders: None })
        };
        let (parts, sample_every) = (processes.iter().map(part).collect(), Duration::from_secs(10));
        Self {
            runtime: Some(runtime.to_owned()),
            processes,
            parts,
            watcher: Some(watcher),
            sample_every,
        }
    }

    /// With no tap, it may carry the guest's traffic itself.
    pub fn foreign(
        pid: u32,
        socket: Option<&Path>,
        has_tap: bool,
        watcher: Option<Result<Watcher, String>>,
    ) -> Self {
        let part = |pid| {
            (
                pid,
                Part {
                    exe: exe_of(pid),
                    share: None,
                    may_dial: !has_tap,
                    folders: Some(folders_of(pid, socket)),
                },
            )
        };
        Self {
            runtime: porthole_guest::program_of_process(pid),
            processes: vec![("the VMM", pid)],
            parts: with_descendants(pid).into_iter().map(part).collect(),
            watcher,
            sample_every: Duration::from_secs(60),
        }
    }

    /// Gives the wire of its events.
    pub fn enlist(&self, journal: &Journal) -> Option<FrameReader<UnixStream>> {
        let pids = self.processes.iter().map(|(_, pid)| *pid);
        let wire = self
            .watcher
            .as_ref()?
            .as_ref()
            .map_err(String::clone)
            .and_then(|it| it.enlist(pids).map_err(|why| why.to_string()));
        wire.inspect_err(|why| journal.add_at_once(|rows| unwatched(why, rows))).ok()
    }
}

/// Those of its socket, of the files that it has open, and of the paths in its arguments.
fn folders_of(pid: u32, socket: Option<&Path>) -> HashSet<PathBuf> {
    let Ok(process) = Process::new(pid as i32) else { return HashSet::new() };
    let open = process.fd().into_iter().flatten().flatten().filter(|it| it.fd > 2).filter_map(
        |it| match it.target {
            procfs::process::FDTarget::Path(path) => Some(path),
            _ => None,
        },
    );
    let (words, cwd) = (process.cmdline().unwrap_or_default(), process.cwd().unwrap_or_default());
    let named = words
        .iter()
        .skip(1)
        .flat_map(|word| word.split([',', '=', ':']))
        .map(|part| cwd.join(part));
    let files = open
        .chain(named.filter(|it| it.exists() && !it.is_dir()))
        .chain(socket.and_then(|it| std::path::absolute(it).ok()));
    files
        .filter_map(|it| it.parent()?.canonicalize().ok())
        .filter(|it| !it.starts_with("/dev"))
        .collect()
}

fn unwatched(why: &str, rows: &mut Rows) {
    let reason = &format!("what the VMM does is not watched: {why}");
    rows.push(
        Origin::host_now(),
        Gap { kind: "unwatched", reason, source: "vmm", ..Gap::default() },
    );
}

/// A wrapper around QEMU may have started others.
fn with_descendants(pid: u32) -> Vec<u32> {
    let tasks = Process::new(pid as i32).and_then(|it| it.tasks()).into_iter().flatten().flatten();
    let children = Vec::from_iter(tasks.flat_map(|task| task.children().unwrap_or_default()));
    [pid].into_iter().chain(children.into_iter().flat_map(with_descendants)).collect()
}

impl Watcher {
    /// Its probes load while the guest boots. `foreign` is a VMM that is running already.
    pub fn start(
        hooks: bool,
        foreign: Option<u32>,
        progress: &dyn Progress,
    ) -> Result<Self, String> {
        if porthole_guest::local_obstacle().is_some() {
            return Err("that takes root, and a kernel with BTF and cgroup v2".to_owned());
        }
        let (sensor, cgroup) =
            porthole_guest::start_local(progress).map_err(|why| why.to_string())?;
        let overflow = Overflow::Pause { limit_ms: None };
        let recording = Recording {
            all_syscalls: false,
            hooks,
            overflow,
            ring_bytes: 2 << 20,
            max_processes: 1024,
        };
        let watcher = Self { sensor, cgroup: foreign.is_none().then_some(cgroup) };
        watcher.send(&foreign.map_or(ToSensor::Watch(recording), |pid| {
            let whom = Followed::Processes(with_descendants(pid));
            ToSensor::Follow(Box::new(Following { whom, recording, capture: Capture::default() }))
        }));
        Ok(watcher)
    }

    fn send(&self, message: &ToSensor) {
        let _ = self.sensor.wire.try_clone().map(|wire| FrameWriter::new(wire).send(message));
    }

    fn enlist(
        &self,
        pids: impl IntoIterator<Item = u32>,
    ) -> Result<FrameReader<UnixStream>, Box<dyn std::error::Error>> {
        self.sensor.wire.set_read_timeout(Some(PATIENCE))?;
        let mut wire = FrameReader::new(self.sensor.wire.try_clone()?);
        wire.expect_preamble()?;
        loop {
            match wire.receive()? {
                ToHost::Ready { .. } => break,
                ToHost::Failed(why) => return Err(why.into()),
                _ => {}
            }
        }
        if let Some(cgroup) = &self.cgroup {
            for pid in pids.into_iter().flat_map(with_descendants) {
                std::fs::write(cgroup.join("cgroup.procs"), pid.to_string())?;
            }
        }
        Ok(wire)
    }

    /// Ends [`record`], once everything has been reported.
    pub fn finish(&self) {
        self.send(if self.cgroup.is_some() { &ToSensor::Kill } else { &ToSensor::Detach });
    }
}

pub fn record(
    mut wire: FrameReader<UnixStream>,
    parts: HashMap<u32, Part>,
    standing: &Standing,
    journal: &Journal,
) {
    let is_foreign = parts.values().any(|part| part.folders.is_some());
    let mut watch = VmmWatch::new(parts);
    let why = loop {
        match wire.receive() {
            Ok(ToHost::Events { events, .. }) => {
                for event in Events::new(events.0).flatten() {
                    // Until its guest has booted, one that somebody else manages is still being given its files.
                    if is_foreign
                        && standing.started.get().is_none()
                        && matches!(event.what, porthole_abi::wire::What::File(_))
                    {
                        continue;
                    }
                    let Some(deed) = watch.judge(&event) else { continue };
                    let bytes = deed.1.len();
                    journal.add(|rows| {
                        watch.add(event.pid, deed, rows);
                        Ok::<_, Infallible>(bytes)
                    });
                }
            }
            Ok(ToHost::Finished { .. } | ToHost::Detached) => return,
            Ok(ToHost::Failed(why)) => break why.to_owned(),
            Ok(_) => {}
            Err(why) => break format!("its sensor has gone: {why}"),
        }
    };
    journal.add_at_once(|rows| unwatched(&why, rows));
}
