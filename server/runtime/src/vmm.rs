//! Watches the processes that run a guest, from the moment that it has booted.

use std::collections::HashMap;
use std::convert::Infallible;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use porthole_abi::wire::{Events, FrameReader, FrameWriter, Overflow, Recording, ToHost, ToSensor};
use porthole_guest::{Progress, Sandbox};
use porthole_ingest::{Part, VmmWatch};
use porthole_schema::tables::{Gap, Vmm};
use porthole_schema::{Origin, Rows};
use procfs::process::Process;

use crate::journal::Journal;

const SAMPLE_EVERY: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(60);

/// A sensor on this kernel, which sees only a cgroup of its own.
pub struct Watcher {
    sensor: Sandbox,
    cgroup: PathBuf,
}

pub fn unwatched(why: &str, rows: &mut Rows) {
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
    /// Its probes load while the guest boots.
    pub fn start(hooks: bool, progress: &dyn Progress) -> Result<Self, String> {
        if porthole_guest::local_obstacle().is_some() {
            return Err("that takes root, and a kernel with BTF and cgroup v2".to_owned());
        }
        let (sensor, cgroup) =
            porthole_guest::start_local(progress).map_err(|why| why.to_string())?;
        let overflow = Overflow::Pause { limit_ms: None };
        let watcher = Self { sensor, cgroup };
        watcher.send(&ToSensor::Watch(Recording {
            all_syscalls: false,
            hooks,
            overflow,
            ring_bytes: 2 << 20,
            max_processes: 1024,
        }));
        Ok(watcher)
    }

    fn send(&self, message: &ToSensor) {
        let _ = self.sensor.wire.try_clone().map(|wire| FrameWriter::new(wire).send(message));
    }

    /// Gives the wire, on which their events follow.
    pub fn enlist(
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
        for pid in pids.into_iter().flat_map(with_descendants) {
            std::fs::write(self.cgroup.join("cgroup.procs"), pid.to_string())?;
        }
        Ok(wire)
    }

    /// Ends [`record`], once everything has been reported.
    pub fn finish(&self) {
        self.send(&ToSensor::Kill);
    }
}

pub fn record(mut wire: FrameReader<UnixStream>, parts: HashMap<u32, Part>, journal: &Journal) {
    let mut watch = VmmWatch::new(parts);
    let why = loop {
        match wire.receive() {
            Ok(ToHost::Events { events, .. }) => {
                for event in Events::new(events.0).flatten() {
                    let Some(deed) = watch.judge(&event) else { continue };
                    let bytes = deed.1.len();
                    journal.add(|rows| {
                        watch.add(event.pid, deed, rows);
                        Ok::<_, Infallible>(bytes)
                    });
                }
            }
            Ok(ToHost::Finished { .. }) => return,
            Ok(ToHost::Failed(why)) => break why.to_owned(),
            Ok(_) => {}
            Err(why) => break format!("its sensor has gone: {why}"),
        }
    };
    journal.add_at_once(|rows| unwatched(&why, rows));
}

/// Reads what each process has used, and whether another traces it. That needs no privilege.
pub struct Sampler {
    /// Each with its name, its program, and its last tracer.
    processes: Vec<(Process, &'static str, Option<String>, i32)>,
    last: Instant,
}

pub fn exe_of(pid: u32) -> Option<String> {
    let path = Process::new(pid as i32).and_then(|it| it.exe()).ok()?;
    Some(porthole_schema::text::from_bytes(path.as_os_str().as_encoded_bytes()).into_owned())
}

impl Sampler {
    pub fn new(processes: &[(&'static str, u32)]) -> Self {
        let open =
            |&(name, pid): &(_, u32)| Some((Process::new(pid as i32).ok()?, name, exe_of(pid), 0));
        Self { processes: processes.iter().filter_map(open).collect(), last: Instant::now() }
    }

    pub fn look(&mut self, is_last: bool, journal: &Journal) {
        let is_due = is_last || self.last.elapsed() >= SAMPLE_EVERY;
        if is_due {
            self.last = Instant::now();
        }
        for (process, name, exe, known_tracer) in &mut self.processes {
            let origin = Origin {
                pid: Some(process.pid().into()),
                exe: exe.as_deref(),
                ..Origin::host_now()
            };
            let tracer = process.status().map_or(0, |status| status.tracerpid);
            if std::mem::replace(known_tracer, tracer) != tracer && tracer != 0 {
                let detail = &format!(
                    "by process {tracer}, {}",
                    exe_of(tracer as u32).as_deref().unwrap_or("whose program is unknown")
                );
                journal.add_at_once(|rows| {
                    rows.push(origin, Vmm { op: "traced", detail, ..Vmm::default() })
                });
            }
            let Some(stat) = is_due.then(|| process.stat().ok()).flatten() else { continue };
            let io = process.io().ok();
            let sample = Vmm {
                op: "sample",
                detail: name,
                cpu_ns: Some(
                    ((stat.utime + stat.stime) * (1_000_000_000 / procfs::ticks_per_second()))
                        as i64,
                ),
                memory_bytes: Some((stat.rss * procfs::page_size()) as i64),
                read_bytes: io.map(|it| it.rchar as i64),
                written_bytes: io.map(|it| it.wchar as i64),
            };
            journal.add_at_once(|rows| rows.push(origin, sample));
        }
    }
}
