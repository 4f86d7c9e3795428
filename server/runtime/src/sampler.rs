//! Reads what each of a guest's processes has used, and whether another traces it. That needs no privilege.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use porthole_schema::Origin;
use porthole_schema::tables::Vmm;
use procfs::process::Process;

use crate::journal::Journal;

pub struct Sampler {
    /// Each with its name, its program, and its last tracer.
    processes: Vec<(Process, &'static str, Option<String>, i32)>,
    every: Duration,
    last: Instant,
}

pub fn exe_of(pid: u32) -> Option<String> {
    let path = Process::new(pid as i32).and_then(|it| it.exe()).ok()?;
    Some(porthole_schema::text::from_bytes(path.as_os_str().as_encoded_bytes()).into_owned())
}

/// Parsing all of the status would be most of what an idle guest costs.
fn tracer_of(process: &Process) -> Option<i32> {
    let lines = BufReader::new(process.open_relative("status").ok()?).split(b'\n');
    lines.map_while(Result::ok).find_map(|line| {
        str::from_utf8(line.strip_prefix(b"TracerPid:")?).ok()?.trim().parse().ok()
    })
}

impl Sampler {
    pub fn new(processes: &[(&'static str, u32)], every: Duration) -> Self {
        let open =
            |&(name, pid): &(_, u32)| Some((Process::new(pid as i32).ok()?, name, exe_of(pid), 0));
        Self { processes: processes.iter().filter_map(open).collect(), every, last: Instant::now() }
    }

    pub fn look(&mut self, is_last: bool, journal: &Journal) {
        let is_due = is_last || self.last.elapsed() >= self.every;
        if is_due {
            self.last = Instant::now();
        }
        for (process, name, exe, known_tracer) in &mut self.processes {
            let origin = Origin {
                pid: Some(process.pid().into()),
                exe: exe.as_deref(),
                ..Origin::host_now()
            };
            let tracer = tracer_of(process).unwrap_or(0);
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
